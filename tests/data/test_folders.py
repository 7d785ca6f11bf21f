"""Image folders as tasks."""

import pytest

from hf_margctrl.errors import InputError
from tests.data.samples import classes, column, image_bytes, load, sizes, write_csv, write_images


def in_classes(prefix: str, names, each: int = 5) -> list[str]:
    return [f"{prefix}{name}/{number}.png" for name in names for number in range(each)]


def test_class_folders_among_clutter(tmp_path):
    clutter = ["photos/cat/._1.png", "photos/.thumbnails/1.png", "__MACOSX/photos/cat/1.png", "photos/cat/Thumbs.db"]
    pictures = ["photos/cat/IMG.JPG", "photos/cat/2023/猫.webp", "photos/cafe\u0301/1.png", "photos/train/1.png"]
    task = load(write_images(tmp_path, clutter + pictures), for_training=False)
    assert task.label_names == ["caf\u00e9", "cat", "train"]
    assert column(task, "all", "row_id") == ["cafe\u0301/1.png", "cat/2023/猫.webp", "cat/IMG.JPG", "train/1.png"]
    assert task.splits["all"][0]["image"].size == (8, 8)


def test_folders_that_differ_only_in_case_are_two_classes(tmp_path):
    write_images(tmp_path, in_classes("", "aA"))
    if len(list(tmp_path.iterdir())) == 1:
        pytest.skip("this file system ignores case")
    assert load(tmp_path).label_names == ["A", "a"]


def test_case_13_one_mapping_for_all_splits(tmp_path):
    write_images(tmp_path, in_classes("train/", "abc") + in_classes("Val/", "bc", 1))
    (tmp_path / "Val/a").mkdir()
    task = load(tmp_path)
    assert (task.label_names, column(task, "validation", "label")) == (["a", "b", "c"], [1, 2])
    assert "The validation split has no rows of these classes: a." in task.warnings
    with pytest.raises(InputError, match="validation split has classes with no training rows: 'd'"):
        load(write_images(tmp_path, ["Val/d/1.png"]))


@pytest.mark.parametrize("metadata_in", ["root", "splits"])
def test_case_14_loose_images_need_a_metadata_file(tmp_path, metadata_in):
    write_images(tmp_path, in_classes("", ["train", "test"], 8))
    with pytest.raises(InputError, match=r"have no labels.*metadata\.csv"):
        load(tmp_path)
    header, rows = ["file_name", "label", "place"], [[f"{n}.png", "ab"[n % 2], "xy"[n // 4]] for n in range(8)]
    if metadata_in == "root":
        windows = [[f".\\{split}\\{row[0]}", *row[1:]] for split in ("train", "test") for row in rows]
        write_csv(tmp_path / "metadata.csv", [header, *windows])
    else:
        write_csv(tmp_path / "train/metadata.csv", [header, *rows])
        write_csv(tmp_path / "test/metadata.csv", [header, *rows])
    task = load(tmp_path, group_columns=["place"])
    assert (classes(task, "test"), column(task, "test", "place")) == (list("abababab"), list("xxxxyyyy"))
    assert task.splits["test"][0]["image"].getpixel((0, 0))[0] == 8


def test_a_test_folder_without_classes_is_counted_as_unlabelled(tmp_path):
    task = load(write_images(tmp_path, [*in_classes("train/", "ab", 10), "test/1.png"]))
    assert (sizes(task), task.skipped_rows) == ({"train": 14, "validation": 2, "test": 4}, {"unlabelled": 1})


def test_metadata_may_leave_the_classes_to_the_folders(tmp_path):
    write_images(tmp_path, ["cat/1.png", "dog/1.png"])
    write_csv(tmp_path / "metadata.csv", [["file_name", "place"], ["dog/1.png", "out"], ["cat/1.png", "in"]])
    assert classes(load(tmp_path, for_training=False), "all") == ["dog", "cat"]


def test_paths_as_other_machines_write_them(tmp_path):
    write_images(tmp_path, ["images/cafe\u0301.png", "images/b.png", "images/c.png"])
    cells = ["images/caf\u00e9.png", "C:\\Users\\Kim\\study\\images\\b.png", " c.png"]
    path = write_csv(tmp_path / "photos.csv", [["photo", "label"], *([cell, "x"] for cell in cells)])
    assert [row["image"].getpixel((0, 0))[0] for row in load(path, for_training=False).splits["all"]] == [0, 1, 2]


def test_unreadable_images_are_all_listed_or_skipped_and_counted(tmp_path):
    write_images(tmp_path, in_classes("", "ab"))
    assert sum(sizes(load(tmp_path)).values()) == 10  # remembered as readable, which must not outlast a change
    (tmp_path / "a/0.png").write_bytes(b"")
    (tmp_path / "a/cut.jpg").write_bytes(image_bytes(format="JPEG")[:-10])
    (tmp_path / "b/page.jpg").write_text("<html>")
    (tmp_path / "b/link.png").symlink_to("nowhere")
    faults = r"(?s)4 of 13.*0.png: the file is empty.*cut.jpg.*link.png: there is no.*page.jpg.*--skip_unreadable"
    with pytest.raises(InputError, match=faults):
        load(tmp_path)
    task = load(tmp_path, skip_unreadable=True)
    assert (sum(sizes(task).values()), task.skipped_rows) == (9, {"unreadable image": 4})


def test_a_long_list_of_unreadable_images_goes_to_a_file(tmp_path):
    path = write_csv(tmp_path / "t.csv", [["image", "label"], *([f"{row}.png", "x"] for row in range(70))])
    with pytest.raises(InputError, match="and 20 more") as refusal:
        load(path, skip_unreadable=True)
    assert len((tmp_path / str(refusal.value).split("listed in ")[1].splitlines()[0]).read_text().splitlines()) == 70


def test_checked_images_are_not_decoded_again_and_copies_are_found(tmp_path, monkeypatch):
    write_images(tmp_path, in_classes("train/", "ab") + in_classes("test/", "ab", 1) + in_classes("dev/", "ab", 1))
    (tmp_path / "test/a/0.png").write_bytes((tmp_path / "train/a/3.png").read_bytes())
    load(tmp_path)
    monkeypatch.setattr("hf_margctrl.data.modalities.image.image_fault", lambda content: "decoded again")
    assert sum(load(tmp_path).skipped_rows.values()) == 1


def test_an_empty_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no images"):
        load(tmp_path)
