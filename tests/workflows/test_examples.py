import io

from datasets import Dataset, DatasetDict
from PIL import Image

from hf_margctrl.data.examples import examples_from
from hf_margctrl.data.task import Task


def examples(kind, **splits):
    return examples_from(Task(splits=DatasetDict(splits), kind=kind, label_names=["a"], name="rows"))


def test_a_row_is_found_in_any_split_and_in_any_order():
    rows = Dataset.from_dict({"row_id": list("abc"), "text": ["one", "two", "three"], "text_pair": ["1", "2", "3"]})
    example_of = examples("text", train=rows.select([1]), test=rows.select([2, 0]))
    assert [example_of(row_id).text for row_id in "abc"] == ["one\n1", "two\n2", "three\n3"]
    assert example_of("d") is None


def test_a_thumbnail_is_small_and_a_missing_file_gives_none(tmp_path):
    Image.new("RGB", (800, 400), "red").save(tmp_path / "red.jpg", comment="a patient's name")
    images = [{"bytes": None, "path": str(tmp_path / name)} for name in ("red.jpg", "gone.jpg")]
    example_of = examples("image", test=Dataset.from_dict({"row_id": ["red", "gone"], "image": images}))
    thumbnail = example_of("red").thumbnail
    assert Image.open(io.BytesIO(thumbnail)).size == (192, 96) and b"patient" not in thumbnail
    assert example_of("gone") is None
