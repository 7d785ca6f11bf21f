"""Rows to predict, which have no labels."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from hf_margctrl.data.loading import load_inputs
from hf_margctrl.errors import InputError
from tests.data.samples import column, write_csv, write_images


@pytest.fixture
def posts(tmp_path):
    rows = [["a", "one two", "", "test"], ["b", "", "-1", "dev"], ["c", "three four", "0.37", "test"]]
    return write_csv(tmp_path / "posts.csv", [["title", "story", "label", "split"], *rows])


def test_every_row_is_kept_in_its_order(posts):
    task = load_inputs(posts, "text")
    assert (column(task, "all", "text"), column(task, "all", "label")) == (["one two", "", "three four"], [0, 0, 0])
    assert task.original("all")["label"].to_pylist() == ["", "-1", "0.37"]
    assert load_inputs(posts, "text", split="Test").original("all", [1])["title"].to_pylist() == ["c"]


def test_a_flag_beats_the_trained_columns_which_beat_a_guess(posts):
    assert load_inputs(posts, "text", preferred=["Title"]).input_names == ["title"]
    assert load_inputs(posts, "text", preferred=["absent"]).input_names == ["story"]
    assert load_inputs(posts, "text", preferred=["title"], text_column="story").input_names == ["story"]


def test_a_lone_column_is_the_input_whatever_it_holds(tmp_path):
    words = ["(laughs)", "yes", "no", "maybe", "total"]
    task = load_inputs(write_csv(tmp_path / "words.csv", [["word"], *([word] for word in words)]), "text")
    assert column(task, "all", "text") == words


@pytest.mark.parametrize(
    ("rows", "kind", "expected"),
    [
        (["good", None], "text", {"text": ["good", ""]}),
        (pd.Series(["a.png"], index=[4]), "text", {"text": ["a.png"]}),
        ([("p", "h"), ["q", "i"]], "text", {"text": ["p", "q"], "text_pair": ["h", "i"]}),
        ([{"id": 1, "text": "good"}], "text", {"text": ["good"]}),
        (np.eye(2), "vector", {"inputs": [[1, 0], [0, 1]]}),
    ],
)
def test_bare_inputs(rows, kind, expected):
    task = load_inputs(rows, kind, preferred=["text"])
    assert {name: column(task, "all", name) for name in expected} == expected


def test_the_features_of_a_table():
    assert load_inputs(np.eye(2), "table", preferred=["a", "b"]).original("all").to_pydict() == {
        "a": [1, 0],
        "b": [0, 1],
    }
    assert load_inputs(pd.DataFrame({"x": [1], "y": [2], "label": [0]}), "table").input_names == ["x", "y"]


def test_images_come_from_a_list_or_a_folder_with_no_classes(tmp_path):
    write_images(tmp_path, ["1.png", "2.png"])
    for data, shades in ((tmp_path, [0, 1]), ([Image.new("L", (2, 2), 7), tmp_path / "2.png"], [7, 1])):
        assert [row["image"].getpixel((0, 0))[0] for row in load_inputs(data, "image").splits["all"]] == shades
    assert load_inputs(tmp_path, "image").original("all", [1]).to_pylist() == [{"image": str(tmp_path / "2.png")}]
    with pytest.raises(InputError, match=r"(?s)1 of 2 images.*gone\.png.*remove them\.$"):
        load_inputs([tmp_path / "1.png", tmp_path / "gone.png"], "image")
    with pytest.raises(InputError, match="no image in data row 2"):
        load_inputs([tmp_path / "1.png", None], "image")
    with pytest.raises(InputError, match=r"takes text input, but .* holds image input"):
        load_inputs(tmp_path, "text")


@pytest.mark.parametrize(
    ("kind", "flags", "message"),
    [
        ("image", {}, "Name one with --image_column: title, story"),
        ("text", {"split": "train"}, "Unknown split 'train'"),
        ("text", {"image_column": "title"}, "takes text input"),
        ("text", {"preferred": ["premise", "hypothesis"]}, "trained on the columns premise, hypothesis"),
        ("table", {"preferred": ["age"]}, "trained on the columns age.*--feature_columns"),
    ],
)
def test_refusals(posts, kind, flags, message):
    with pytest.raises(InputError, match=message):
        load_inputs(posts, kind, **flags)


@pytest.mark.parametrize(("rows", "message"), [([], "is empty"), ([("a", "b"), "c"], "hold 1, 2 values")])
def test_bad_lists(rows, message):
    with pytest.raises(InputError, match=message):
        load_inputs(rows, "text")


def test_a_list_of_dicts_is_split_by_the_named_column():
    rows = [{"text": "a", "part": "train"}, {"text": "b", "part": "test"}]
    assert load_inputs(rows, "text", split="test", split_column="part").splits["all"]["text"][:] == ["b"]


def test_a_flag_about_labels_is_refused():
    with pytest.raises(TypeError, match="label_column"):
        load_inputs(["a"], "text", label_column="y")
