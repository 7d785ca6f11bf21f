import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import binomtest
from sklearn.metrics import log_loss

from hf_margctrl.errors import InputError
from hf_margctrl.metrics.attributes import Attributes
from hf_margctrl.metrics.groups import Groups, group_name, group_sizes, group_table

NAMES = ["landbird", "waterbird"]


def four_groups(sizes):
    places = np.repeat(["land", "water", "land", "water"], sizes)
    return np.repeat([0, 0, 1, 1], sizes), Attributes.from_columns({"place": places})


def test_plain_and_train_weighted_averages_have_their_own_names():
    train_labels, train_attributes = four_groups([3498, 184, 56, 1057])
    labels, attributes = four_groups([10] * 4)
    correct = np.concatenate([np.arange(10) < right for right in (10, 8, 6, 9)])
    table = group_table(
        labels=labels,
        label_names=NAMES,
        predictions=np.where(correct, labels, 1 - labels),
        attributes=attributes,
        train_sizes=group_sizes(train_labels, NAMES, train_attributes),
    )
    assert table["accuracy"] == pytest.approx(0.825)
    assert table["train_weighted_accuracy"] == pytest.approx(0.9656, abs=5e-5)
    assert (table["worst_group_accuracy"], table["worst_class_accuracy"]) == (0.6, 0.75)
    assert (group_name(table["worst_group"]), table["worst_group"]["n"]) == ("waterbird, place=land", 10)
    for group, right in zip(table["groups"], (10, 8, 6, 9), strict=True):
        assert group["interval"] == pytest.approx(list(binomtest(right, 10).proportion_ci(method="wilson")))


def test_the_largest_group_can_be_the_worst():
    labels, attributes = four_groups([100, 2, 2, 2])
    predictions = np.where(np.arange(106) < 30, 1, labels)
    table = group_table(labels=labels, label_names=NAMES, predictions=predictions, attributes=attributes)
    assert (table["worst_group"]["n"], table["worst_group_accuracy"]) == (100, 0.7)


@pytest.mark.parametrize("missing", [None, float("nan"), ""])
@pytest.mark.parametrize(
    "form", [list, lambda values: np.array(values, dtype=object), lambda values: pa.array(values, from_pandas=True)]
)
def test_a_missing_attribute_is_refused(form, missing):
    with pytest.raises(InputError, match="'site' has 1 missing row "):
        Attributes.from_columns({"site": form([*"aaaabb", missing])})


@pytest.mark.parametrize(
    "columns", [{"A": [1, 1, 0, 0], "B": [False, True, True, False]}, {"tags": [["A"], ["A", "B", "A"], ["B"], []]}]
)
def test_a_row_counts_in_each_of_its_overlapping_groups(columns):
    attributes = Attributes.from_columns(columns, "overlap")
    for form in (attributes, Attributes.from_columns(attributes.columns())):
        table = group_table(
            labels=np.zeros(4, int), label_names=["x"], predictions=np.array([0, 1, 1, 0]), attributes=form
        )
        assert [(group["n"], group["accuracy"]) for group in table["groups"]] == [(2, 0.5), (2, 0.0)]
        assert table["accuracy"] == 0.5
    assert attributes.disjoint().members.tolist() == [1, 1, 1, 0]
    taken = attributes.take(np.array([3, 1, 2, 1]))
    assert list(zip(taken.rows, taken.members, strict=True)) == [(1, 0), (1, 1), (2, 1), (3, 0), (3, 1)]


def test_several_columns_intersect():
    attributes = Attributes.from_columns({"a": ["x", "y", "x", "x"], "b": [10, 2, 2, 10]})
    assert attributes.cells == [{"a": "x", "b": "2"}, {"a": "x", "b": "10"}, {"a": "y", "b": "2"}]
    assert attributes.members.tolist() == [1, 2, 0, 1]


def test_a_collapse_is_warned_of_and_empty_groups_are_not_scored():
    table = group_table(
        labels=np.array([0, 0, 0, 1]),
        label_names=NAMES,
        predictions=np.zeros(4, int),
        attributes=Attributes.from_columns({"place": ["land", "land", "water", "water"]}),
    )
    assert (table["accuracy"], table["worst_group_accuracy"]) == (0.75, 0.0)
    assert "Only one class was predicted" in table["warnings"][0]
    assert [group["accuracy"] for group in table["groups"]] == [1.0, 1.0, None, 0.0]


def test_without_attributes_nothing_is_called_worst_group():
    labels, scores = np.array([0, 0, 0, 1]), np.array([[-2.0], [-1.0], [3.0], [0.5]])
    table = group_table(labels=labels, label_names=NAMES, logits=scores)
    assert table["worst_group_accuracy"] is None
    assert table["label_balanced_accuracy"] == pytest.approx(5 / 6)
    assert [group["margin"] for group in table["groups"]] == [0.0, 0.5]
    assert table["loss"] == pytest.approx(log_loss(labels, 1 / (1 + np.exp(-scores))))


def test_groups_may_overlap_leave_rows_out_and_skip_ids():
    groups = Groups(np.array([0, 1, 1]), np.array([5, 5, 2]), n_rows=4)
    assert (groups.ids.tolist(), groups.sizes.tolist(), groups.is_whole) == ([2, 5], [1, 2], False)
    assert groups.means(np.array([True, False, True, True])).tolist() == [0, 0.5]
    assert groups.means(np.array([[1, 3, 9, 9], [2, 2, 0, 0]])).tolist() == [[3, 2], [2, 2]]
    assert Groups.of(np.array([0, 1, 1])).is_whole
