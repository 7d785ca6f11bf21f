"""Tables as tasks: columns, splits and the check before training."""

import json

import datasets
import pytest

from hf_margctrl.errors import InputError
from tests.data.samples import classes, column, group_sizes, image_bytes, load, sizes, write_csv

GROUP_SIZES = {("neg", "north"): 400, ("neg", "south"): 200, ("pos", "north"): 10, ("pos", "south"): 390}


@pytest.fixture
def reviews(tmp_path):
    groups = [group for group, size in GROUP_SIZES.items() for _ in range(size)]
    rows = [[f"review number {row}", label, site] for row, (label, site) in enumerate(groups)]
    return write_csv(tmp_path / "reviews.csv", [["Review", "Label", "Site"], *rows])


def table_of(tmp_path, header, *rows):
    return write_csv(tmp_path / "table.csv", [header.split(), *rows])


def test_made_splits_are_stratified_and_share_out_every_row(reviews):
    task = load(reviews, group_columns=["site"])
    for split, tenths in {"train": 7, "validation": 1, "test": 2}.items():
        assert group_sizes(task, split) == {group: size * tenths // 10 for group, size in GROUP_SIZES.items()}
        assert column(task, split, "text") == [f"review number {row}" for row in column(task, split, "row_id")]
    assert len({row for split in task.splits for row in column(task, split, "row_id")}) == 1000
    assert (task.kind, task.name) == ("text", "reviews.csv")
    assert "validation split of 100 and a test split of 200" in task.notes[0]


def test_only_the_split_seed_changes_the_test_rows(reviews):
    def test_rows(**flags):
        return column(load(reviews, **flags), "test", "row_id")

    assert test_rows() == test_rows() == test_rows(validation_from_train=0.3) != test_rows(split_seed=1)


def test_an_audit_makes_no_splits(reviews):
    assert sizes(load(reviews, for_training=False)) == {"all": 1000}


def test_validation_from_train_leaves_the_given_one_unused(reviews, tmp_path):
    other = table_of(tmp_path, "review label", ["some other text", "pos"])
    task = load(train_file=reviews, validation_file=other, test_file=other, validation_from_train=0.2)
    assert sizes(task) == {"train": 800, "validation": 200, "test": 1}


def test_case_2_a_row_without_its_attribute_is_refused(tmp_path):
    rows = [[f"text {row}", row % 2, value] for row, value in enumerate([*"aaaabb", ""])]
    with pytest.raises(InputError, match=r"'site' has 1 missing row \(data row 7\)"):
        load(table_of(tmp_path, "text label site", *rows), group_columns=["site"])


def test_validation_may_lack_the_group_columns(reviews, tmp_path):
    validation = table_of(tmp_path, "review label", ["one more", "pos"], ["and another", "neg"])
    task = load(train_file=reviews, validation_file=validation, group_columns=["site"])
    assert task.attributes("validation") is None
    assert task.attributes("test").cells == [{"site": "north"}, {"site": "south"}]


@pytest.mark.parametrize(("label_names", "pos"), [(None, 1), (["pos", "neg"], 0)])
def test_case_15_a_class_has_one_id_in_every_split(tmp_path, label_names, pos):
    train = table_of(tmp_path, "text label", ["a", "pos"], ["b", "neg"], ["c", "pos"])
    (test := tmp_path / "test.jsonl").write_text('{"Text": "d", "Label": "POS"}\n')
    task = load(train_file=train, test_file=test, label_names=label_names)
    assert task.label_names[pos] == "pos"
    assert column(task, "test", "label") == column(task, "validation", "label") == [pos]
    assert sorted(classes(task, "train")) == ["neg", "pos"]


def test_case_16_unlabelled_rows_are_left_out_and_counted(tmp_path):
    task = load(table_of(tmp_path, "text label", ["a", 0], ["b", 1], ["c", -1], ["d", 2]), for_training=False)
    assert (task.label_names, column(task, "all", "text")) == (["0", "1", "2"], ["a", "b", "d"])
    assert task.skipped_rows == {"unlabelled": 1}


@pytest.mark.parametrize(
    ("header", "row", "expected"),
    [
        ("Hypothesis Premise y", ["h", "p", 1], {"text": "p", "text_pair": "h"}),
        ("id utterance class", [4, "turn it off", "x"], {"text": "turn it off", "id": "4"}),
    ],
)
def test_text_columns_are_guessed(tmp_path, header, row, expected):
    assert expected.items() <= load(table_of(tmp_path, header, row), for_training=False).splits["all"][0].items()


def test_columns_that_clash_with_the_fixed_names_are_renamed(tmp_path):
    path = table_of(tmp_path, "text body label verdict", ["short", "long", "old", "new"])
    task = load(path, text_column=["body"], label_column="verdict", group_columns=["label"], for_training=False)
    assert task.group_columns == ["source_label"]
    assert task.splits["all"][0] == {
        "row_id": "0",
        "label": 0,
        "text": "long",
        "source_label": "old",
        "source_text": "short",
    }


def test_a_list_of_numbers_is_a_vector(tmp_path):
    rows = [{"embedding": [row, 0.5], "label": row % 2 == 0} for row in range(20)]
    (path := tmp_path / "rows.json").write_text(json.dumps(rows))
    task = load(path)
    assert (task.kind, task.label_names) == ("vector", ["false", "true"])
    assert column(task, "test", "inputs") == [[int(row), 0.5] for row in column(task, "test", "row_id")]
    path.write_text(json.dumps([*rows, {"embedding": [1], "label": True}]))
    with pytest.raises(InputError, match="differ in length"):
        load(path)


@pytest.mark.parametrize("saved_as", ["parquet", "large parquet", "folder"])
def test_images_and_class_names_saved_by_datasets(tmp_path, monkeypatch, saved_as):
    features = datasets.Features(img=datasets.Image(), label=datasets.ClassLabel(names=["zebra", "ant"]))
    rows = {"img": [{"bytes": image_bytes(row)} for row in range(20)], "label": [0, 1] * 10}
    saved, path = datasets.Dataset.from_dict(rows, features), tmp_path / "saved.parquet"
    saved.save_to_disk(path := tmp_path / "saved") if saved_as == "folder" else saved.to_parquet(path)
    if saved_as == "large parquet":
        monkeypatch.setattr("hf_margctrl.data.read.table_files.LARGEST_PARQUET_IN_MEMORY", 0)
    task = load(path)
    assert (task.label_names, sizes(task)) == (["zebra", "ant"], {"train": 14, "validation": 2, "test": 4})
    for row in task.splits["test"]:
        assert row["image"].getpixel((0, 0))[0] == int(row["row_id"])
        assert row["label"] == int(row["row_id"]) % 2


def test_a_folder_of_tables_named_after_their_splits(tmp_path):
    for name in ("train", "dev", "test"):
        write_csv(tmp_path / f"reviews_{name}.csv", [["text", "label"], [f"{name} a", 0], [f"{name} b", 1]])
    assert column(load(tmp_path), "validation", "text") == ["dev a", "dev b"]


def test_warnings_name_thin_groups(tmp_path):
    train = [[f"text {row}", "ab"[row % 2], "xy"[row // 2 % 2], "train"] for row in range(8)]
    others = [["more", "a", "x", "test"], ["new", "b", "y", "test"], ["other", "a", "x", "val"]]
    warnings = "\n".join(load(table_of(tmp_path, "text label g split", *train, *others), group_columns=["g"]).warnings)
    assert "validation split has no rows of these classes: b." in warnings
    assert "test split has no rows of these groups: a / g=y, b / g=x." in warnings
    assert "measure these groups well: a / g=x (1), b / g=y (1)." in warnings


def test_a_placeholder_among_the_classes_is_pointed_out(tmp_path):
    rows = [[f"text {row}", ["good", "bad", "N/A"][row % 3]] for row in range(12)]
    assert "'N/A' (4 rows) is read as no label" in load(table_of(tmp_path, "text label", *rows)).warnings[0]


def test_warnings_name_leaks_and_nothing_else(tmp_path):
    names = ["spam", "not spam"]
    rows = [[f"mail {row}: {names[row % 2]}!", names[row % 2], row % 4, row % 3, row] for row in range(600)]
    first, second = load(table_of(tmp_path, "text label folder weekday id", *rows)).warnings
    assert "holds its class's name" in first
    assert "'folder' gives away the label" in second


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"label_column": "lable"}, "Did you mean 'Label'"),
        ({"group_columns": ["place"]}, "Valid choices: Review, Label, Site"),
        ({"group_columns": ["label"]}, "is the label"),
        ({"text_column": ["label"]}, "both the label and"),
        ({"split_column": "site"}, "no training split"),
        ({"validation_from_train": 20}, "between 0 and 1"),
        ({"train_file": "other.csv"}, "not both"),
        ({"data_dir": "."}, "local copy of a benchmark"),
    ],
)
def test_bad_flags_are_refused(reviews, flags, message):
    with pytest.raises(InputError, match=message):
        load(reviews, **flags)


@pytest.mark.parametrize(
    ("header", "rows", "message"),
    [
        ("text label", [["a", "x"]] * 10, "needs two classes"),
        ("text label", [["a", "x"], ["b", "y"]], "too few"),
        ("text label", [["a", ""]], "No row .* can be used"),
        ("title story label", [["a b", "c d", "x"]], "title, story.*--text_column"),
        ("name weight label", [["a", 2, "x"]], "--text_column or --image_column"),
    ],
)
def test_tables_that_cannot_be_trained_on(tmp_path, header, rows, message):
    with pytest.raises(InputError, match=message):
        load(table_of(tmp_path, header, *rows))


def test_too_many_groups_are_refused(tmp_path):
    path = table_of(tmp_path, "text label g", *(["t", row, row] for row in range(400)))
    with pytest.raises(InputError, match="160,000 groups"):
        load(path, group_columns=["g"], for_training=False)
