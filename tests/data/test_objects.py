"""DataFrames and `datasets` objects as tasks, and the rows that a task gives back."""

import subprocess
import sys
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from PIL import Image

from hf_margctrl.data.loading import load_task
from hf_margctrl.errors import InputError
from tests.data.samples import classes, column, image_bytes, sizes, write_images


@pytest.fixture
def frame():
    rows = np.arange(60)
    columns = {"Review": [f"review number {row}" for row in rows], "label": rows % 2, "site": rows // 2 % 2}
    return pd.DataFrame(columns | {"age": rows + 0.5})


CHANGES = {
    "plain": lambda frame: frame,
    "repeated index": lambda frame: frame.set_axis([7] * 60),
    "two indexes": lambda frame: frame.set_index([frame["age"], frame["site"]]),
    "categorical": lambda frame: frame.astype({"Review": "category", "label": pd.CategoricalDtype([1, 0, 5])}),
    "nullable": lambda frame: frame.convert_dtypes().assign(label=pd.array([None, *frame["label"][1:]], "Int64")),
    "gaps": lambda frame: frame.assign(label=frame["label"].where(frame.index > 2), Review=frame["Review"].shift(5)),
    "mixed": lambda frame: frame.assign(label=[0, "1", 0.0, 1] * 15, site=["a", "a", 2, 2] * 15, note=None),
    "booleans": lambda frame: frame.astype({"label": bool}),
    "intervals": lambda frame: frame.assign(site=pd.cut(frame["age"], [0, 30, 60])),
    "dates": lambda frame: frame.assign(site=pd.to_datetime(frame["site"], unit="D")),
    "odd names": lambda frame: frame.rename(columns={"age": 0}),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_dataframe_gives_the_task_of_its_csv(tmp_path, frame, change):
    frame = CHANGES[change](frame)
    before = frame.copy()
    frame.to_csv(tmp_path / "rows.csv", index=False)
    ours, saved = (load_task(data, group_columns="site") for data in (frame, tmp_path / "rows.csv"))
    for name in ("kind", "label_names", "input_names", "notes", "warnings", "skipped_rows"):
        assert getattr(ours, name) == getattr(saved, name)
    for split in saved.splits:
        for name in ("row_id", "text", "label", "site"):
            assert column(ours, split, name) == column(saved, split, name)
    assert ours.name == "DataFrame"
    pd.testing.assert_frame_equal(frame, before)


def test_original_rows_keep_the_users_names_and_types(frame):
    frame = frame.astype({"site": "category"})
    task = load_task(frame, group_columns=["site", "age"], group_bins=["age=2"])
    rows = [int(column(task, "test", "row_id")[row]) for row in (3, 0)]
    expected = frame.iloc[rows].reset_index(drop=True)
    pd.testing.assert_frame_equal(task.original("test", [3, 0]).to_pandas(), expected)
    assert task.input_names == ["Review"]


def test_cells_may_hold_images_paths_or_vectors(tmp_path, monkeypatch):
    monkeypatch.chdir(write_images(tmp_path, ["a.png", "b.png"]))
    cells = [Image.new("CMYK", (3, 3), (55, 0, 0, 0)), Path("b.png"), None, np.full((2, 2, 3), 9, np.uint8)]
    task = load_task(pd.DataFrame({"photo": pd.Series(cells), "label": list("xyxy")}), for_training=False)
    assert [row["image"].getpixel((0, 0))[0] for row in task.splits["all"]] == [200, 1, 9]
    task = load_task(pd.DataFrame({"photo": ["b.png", Path("a.png")], "label": [0, 1]}), for_training=False)
    assert task.original("all")["photo"].to_pylist() == [str(tmp_path / "b.png"), str(tmp_path / "a.png")]
    vectors = [np.ones(2, np.float32), np.arange(2), np.nan]
    task = load_task(pd.DataFrame({0: vectors, 1: [0, 1, 0]}), label_column=1, for_training=False)
    assert (task.input_names, column(task, "all", "inputs")) == (["0"], [[1, 1], [0, 1]])


def test_a_dataset_is_read_through_its_indices():
    features = datasets.Features(img=datasets.Image(), label=datasets.ClassLabel(names=["zebra", "ant"]))
    rows = {"img": [{"bytes": image_bytes(row)} for row in range(6)], "label": [0, 1] * 3}
    chosen = datasets.Dataset.from_dict(rows, features).select([5, 0, 2, 1]).select([0, 1, 3]).with_format("numpy")
    task = load_task(chosen, for_training=False)
    assert [row["image"].getpixel((0, 0))[0] for row in task.splits["all"]] == [5, 0, 1]
    assert (task.name, classes(task, "all"), chosen.format["type"]) == ("Dataset", ["ant", "zebra", "ant"], "numpy")


def test_splits_come_from_a_dict(frame):
    task = load_task({"train": frame[:40], "dev": frame[40:50].astype({"site": float}), "test": frame[50:]})
    assert sizes(task) == {"train": 40, "validation": 10, "test": 10}
    assert task.original("validation", [2])["site"].to_pylist() == [1]
    parts = {
        split: datasets.Dataset.from_dict({"text": ["a", "b"], "label": [0, 1]}).cast_column("label", label)
        for split, label in {
            "train": datasets.ClassLabel(names=["x", "y"]),
            "test": datasets.ClassLabel(names=["y", "x"]),
        }.items()
    }
    task = load_task(datasets.DatasetDict(parts), for_training=False)
    assert (classes(task, "train"), classes(task, "test")) == (["x", "y"], ["y", "x"])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (["a text"], "given as list. Give a DataFrame"),
        ({"text": "a", "label": "b"}, "a dict of str"),
        (pd.DataFrame({"text": [], "label": []}), "DataFrame has no rows"),
        (Path("linear"), "no file or folder linear"),
    ],
)
def test_other_data_is_refused(data, message):
    with pytest.raises(InputError, match=message):
        load_task(data)


def test_a_table_of_features_keeps_its_types(tmp_path, frame):
    frame = frame.drop(columns="Review").assign(row_id=range(60), split="test", town=["a", None] * 30)
    frame.to_csv(tmp_path / "rows.csv", index=False)
    for data in (frame, tmp_path / "rows.csv"):
        task = load_task(data, for_training=False, inputs_optional=True, group_columns=["site"])
        assert (task.kind, task.input_names) == ("table", ["site", "age", "town"])
        expected = pa.table({"site": [0, 1], "age": [1.5, 2.5], "town": [None, "a"]})
        assert task.original("test", [1, 2]).select(task.input_names).equals(expected)
    task = load_task(frame, for_training=False, feature_columns=["Age"])
    assert (task.input_names, column(task, "test", "age")[0]) == (["age"], 0.5)
    with pytest.raises(InputError, match="--text_column or --feature_columns, not both"):
        load_task(frame, feature_columns=["age"], text_column="town")


SCRIPT = """
import sys
from hf_margctrl.data.loading import load_task
from hf_margctrl.data.tables import read_table

def heavy():
    print(sorted({"torch", "datasets", "transformers"} & set(sys.modules)))

for path in sys.argv[1:]:
    read_table(path)
    for flag in ("label_column", "text_column", "image_column", "split_column", "group_columns", "label_names"):
        try:
            load_task(path, **{flag: "wrong"})
            sys.exit(flag)
        except ValueError:
            pass
heavy()
load_task(path, group_columns=["site"])
heavy()
"""


def test_wrong_names_are_refused_before_the_slow_imports_and_loading_needs_no_torch(tmp_path, frame):
    frame["label"] = ["good", "bad"] * 30
    frame.to_csv(tmp_path / "rows.csv", index=False)
    frame.to_json(tmp_path / "rows.jsonl", orient="records", lines=True)
    datasets.Dataset.from_pandas(frame).class_encode_column("label").to_parquet(tmp_path / "rows.parquet")
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT, *tmp_path.iterdir()], text=True)
    assert printed == "[]\n['datasets']\n"
