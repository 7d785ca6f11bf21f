"""Cells as classes, groups, numbers and split names."""

import numpy as np
import pyarrow as pa
import pytest

from hf_margctrl.data.columns import find_column, find_label_column
from hf_margctrl.data.prepare.grouping import read_groups
from hf_margctrl.data.prepare.splits import rows_by_split
from hf_margctrl.data.roles.labels import read_labels
from hf_margctrl.data.values import numbers
from hf_margctrl.errors import InputError


@pytest.mark.parametrize(
    ("cells", "names", "codes"),
    [
        (["pos", " Pos ", "neg", "pos.", "\uff50\uff4f\uff53", "pos"], ["neg", "pos"], [1, 1, 0, 1, 1, 1]),
        (["1", "1.0", "TRUE", "yes", "0", "0", "No"], ["0", "1"], [1, 1, 1, 1, 0, 0, 0]),
        (["TRUE", "False"], ["false", "true"], [1, 0]),
        (["yes", "no"], ["no", "yes"], [1, 0]),
        (["1.000000000000000000e+00", "0,0"], ["0", "1"], [1, 0]),
        (["10", "9", "2.0"], ["2", "9", "10"], [2, 1, 0]),
        (["007", "7", "1.10", "1.1"], ["1.1", "1.10", "007", "7"], [2, 3, 1, 0]),
        (["caf\u00e9", "cafe\u0301", "NA", "None"], ["caf\u00e9", "NA", "None"], [0, 0, 1, 2]),
        (["0", "1", "n/a", "", None, "#DIV/0!"], ["0", "1"], [0, 1, -1, -1, -1, -1]),
        ([0, 1, -1, 2], ["0", "1", "2"], [0, 1, -1, 2]),
        ([-1, 1], ["-1", "1"], [0, 1]),
        ([-2, -1, 0], ["-2", "-1", "0"], [0, 1, 2]),
        ([1.0, 0.0, float("nan")], ["0", "1"], [1, 0, -1]),
    ],
)
def test_labels(cells, names, codes):
    labels = read_labels(pa.array(cells), "y")
    assert (labels.names, labels.codes.tolist()) == (names, codes)


@pytest.mark.parametrize(
    ("cells", "label_names", "codes"),
    [
        (["NEG", "pos"], ["pos", "neg"], [1, 0]),
        (["0", "1"], ["ham", "spam"], [0, 1]),
        (["-1", "0", "1"], ["0", "1"], [-1, 0, 1]),
        (["-1", "0", "1"], ["-1", "0", "1"], [0, 1, 2]),
        (["a", "A"], ["A", "a"], [1, 0]),
    ],
)
def test_label_names_give_the_order(cells, label_names, codes):
    assert read_labels(pa.array(cells), "y", label_names).codes.tolist() == codes


@pytest.mark.parametrize(
    ("cells", "label_names", "message"),
    [
        (["1", "-1", "0"], None, "data row 2.*--label_names -1 0 1"),
        (np.linspace(0, 1, 30), None, "scores"),
        (np.arange(200_000), None, "over the limit of 25,000"),
        (["a", "b", "c"], ["a", "b"], "lacks: c"),
        (["a", "b"], ["a", "b", "a"], "twice"),
        ([["a"], ["b"]], None, "one value a row"),
    ],
)
def test_labels_that_are_refused(cells, label_names, message):
    with pytest.raises(InputError, match=message):
        read_labels(pa.array(cells), "y", label_names)


def test_numbers_as_people_write_them():
    found = numbers(pa.array([" 0,5", "25%", "\u22122", "1e-3", "\uff11\uff12", "n/a", ""]), "x")
    np.testing.assert_allclose(found, [0.5, 0.25, -2, 0.001, 12, np.nan, np.nan])


@pytest.mark.parametrize(
    "cells", [["1,000", "1,234.5"], ["1.000", "1.234,5"], ["1 000", "1\u202f234,5"], ["1'000", "1'234.5"]]
)
def test_thousands_marks_where_some_cell_shows_what_they_are(cells):
    assert numbers(pa.array(cells), "x").tolist() == [1000, 1234.5]


@pytest.mark.parametrize(("cells", "message"), [(["1", "about 2"], "data row 2"), (["1,234"], "decimals or thousands")])
def test_doubtful_numbers_are_refused(cells, message):
    with pytest.raises(InputError, match=message):
        numbers(pa.array(cells), "x")


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("age=2", ["under 60", "under 60", "60 or more", "60 or more"]),
        ("age=30,60", ["under 30", "30 to under 60", "60 or more", "60 or more"]),
        ("age=65.0", ["under 65", "under 65", "under 65", "65 or more"]),
    ],
)
def test_binning(rule, expected):
    assert read_groups(pa.table({"Age": ["9", "30", "60", "71.5"]}), ["age"], [rule])["age"].to_pylist() == expected


@pytest.mark.parametrize(
    ("bins", "message"), [(None, "--group_bins age=4"), (["age=x"], "Cannot read"), (["a=2"], "age")]
)
def test_a_group_column_of_thousands_of_values_needs_bins(bins, message):
    with pytest.raises(InputError, match=message):
        read_groups(pa.table({"age": np.arange(3000)}), ["age"], bins)


def test_lists_of_attributes_are_tidied_too():
    table = pa.table({"tags": [["a", "b "], [], ["b"], None]})
    assert read_groups(table, ["tags"])["tags"].to_pylist() == [["a", "b"], [], ["b"], None]


def test_split_names():
    splits = rows_by_split(pa.array(["Training", "val", "dev", "Validation ", "TEST", "ood"]), "s")
    assert {name: rows.tolist() for name, rows in splits.items()} == {
        "train": [0],
        "validation": [1, 2, 3],
        "test": [4],
        "ood": [5],
    }


@pytest.mark.parametrize(("cells", "message"), [(["train", ""], "data row 2"), (["0", "1"], "which split is which")])
def test_doubtful_splits_are_refused(cells, message):
    with pytest.raises(InputError, match=message):
        rows_by_split(pa.array(cells), "s")


def test_column_names():
    assert find_column(["Sexual Orientation"], "sexual_orientation") == "Sexual Orientation"
    assert find_label_column(["target", "LABEL"], None) == "LABEL"
    with pytest.raises(InputError, match=r"'class', 'target'.*--label_column"):
        find_label_column(["class", "target"], None)
    with pytest.raises(InputError, match="Did you mean 'place'"):
        find_column(["place", "y"], "plcae")


def test_a_binned_column_takes_the_value_that_the_refusal_of_an_empty_cell_suggests():
    binned = read_groups(pa.table({"age": ["9", " Unknown", "60", ""]}), ["age"], ["age=30.0"])["age"]
    assert binned.to_pylist() == ["under 30", "unknown", "30 or more", None]
