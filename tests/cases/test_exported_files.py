"""Images and sounds as people lay them out: nested folders, tables of ids, and more than 8 bits."""

import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
from PIL import Image

import hf_margctrl as mc
from hf_margctrl.data.loading import load_inputs, load_task
from hf_margctrl.data.modalities.decoding import open_image
from hf_margctrl.errors import InputError
from hf_margctrl.shortcuts.sample import sample_of
from tests.data.samples import classes, column, group_sizes, load, sizes, write_csv, write_images

ANIMALS, STYLES = ["cat", "dog"], ["photo", "sketch"]


def write_files(root, names):
    write_images(root, [name for name in names if not name.endswith(".wav")])
    for pitch, name in enumerate((name for name in names if name.endswith(".wav")), start=1):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(root / name, np.sin(np.arange(80) / pitch) / 2, 8000)
    return root


def files_of(task, root, split="all"):
    return [Path(file["path"]).resolve().relative_to(root).as_posix() for file in column(task, split, task.kind)]


def read(dataset, **flags):
    return load(dataset, for_training=False, **flags)


@pytest.mark.parametrize(
    "layout",
    [
        "{style}/{animal}/{split}.png",
        "{animal}/{style}/{split}.wav",
        "{split}/{style}/{animal}/1.wav",
        "{style}/{split}/{animal}/1.png",
        "{animal}/{style}/{split}/1.png",
    ],
)
def test_case_27_nested_folders_are_refused_with_flags_for_both_readings(tmp_path, layout):
    names = [layout.format(style=s, animal=a, split=t) for s in STYLES for a in ANIMALS for t in ("train", "test")]
    with pytest.raises(InputError, match="classes photo, sketch, pass --label_column") as refusal:
        read(write_files(tmp_path, names))
    _, label, _, group = str(refusal.value).split("classes cat, dog, pass ")[1].split(".")[0].split()
    task = read(tmp_path, label_column=label, group_columns=[group])
    assert sizes(task) == ({"train": 4, "test": 4} if "{split}/" in layout else {"all": 8})
    assert set(group_sizes(task, next(iter(task.splits)))) == {(a, s) for a in ANIMALS for s in STYLES}
    assert len(load_inputs(tmp_path, task.kind).splits["all"]) == 8


@pytest.mark.parametrize("layout", ["{0}/images/{1}.png", "{0}/202{1}/1.png", "{0}/{0}{1}/1.png", "all/{0}/{1}.png"])
def test_folders_that_only_divide_the_classes_need_no_flag(tmp_path, layout):
    write_files(tmp_path, ["cover.png", *(layout.format(animal, n) for animal in ANIMALS for n in range(2))])
    assert classes(read(tmp_path), "all") == ["cat", "cat", "dog", "dog"]


@pytest.mark.parametrize("table", ["annotations.csv", "meta/list.csv"])
@pytest.mark.parametrize("cell", ["{0}/{1}.png", "{1}.png", "{1}"])
def test_case_27_a_table_beside_the_folders_gives_the_labels(tmp_path, table, cell):
    places = [("north", "a"), ("north", "b"), ("south", "c"), ("south", "d")]
    write_files(tmp_path, ["{}/{}.png".format(*place) for place in places])
    cells = [cell.format(*place) for place in places]
    write_csv(tmp_path / table, [["file", "label"], *zip(cells, ANIMALS * 2, strict=True)])
    assert classes(read(tmp_path), "all") == ANIMALS * 2
    write_csv(tmp_path / table, [["file", "animal"], *zip(cells, ANIMALS * 2, strict=True)])
    with pytest.raises(InputError, match="--label_column with one of animal, or with folder_1"):
        read(tmp_path)
    assert classes(read(tmp_path, label_column="animal"), "all") == ANIMALS * 2
    assert read(tmp_path, label_column="folder_1").label_names == ["north", "south"]


def test_nested_paths_in_a_metadata_file_are_no_more_evident(tmp_path):
    names = [f"{animal}/{style}/1.png" for animal in ANIMALS for style in STYLES]
    write_csv(write_files(tmp_path, names) / "metadata.csv", [["file_name"], *zip(names)])
    with pytest.raises(InputError, match="either level"):
        read(tmp_path)
    assert classes(read(tmp_path, label_column="folder_1"), "all") == ["cat", "cat", "dog", "dog"]


@pytest.mark.parametrize(
    ("table", "ids", "files"),
    [
        ("labels.csv", ["a1", "a2"], ["images/a1.jpg", "images/a2.jpg"]),
        ("rows.csv", ["a1", "1.2.840"], ["A1.JPEG", "1.2.840.tif"]),
        ("rows.parquet", [7, 10], ["scans/part 1/007.png", "scans/part 2/010.png"]),
        ("rows.csv", ["1.0", "2.0"], ["clips/1.wav", "clips/2.wav"]),
        ("tables/rows.csv", ["a1", "a2"], ["JPEGImages/a1.jpg", "JPEGImages/a2.jpg"]),
        ("rows.csv", ["a1.wav", "a2.wav"], ["audio/fold1/a1.wav", "audio/fold2/a2.wav"]),
        ("rows.csv", ["a1", "a2"], ["images/a1.jpg", "images/a2.jpg", "masks/a1.png", "masks/a2.png"]),
        ("rows.csv", ["1", "2"], ["cat/1.png", "dog/2.png", "cat/2.png", "dog/1.png"]),
    ],
)
def test_case_31_ids_find_their_files(tmp_path, table, ids, files):
    (path := write_files(tmp_path, files) / table).parent.mkdir(exist_ok=True)
    frame = pd.DataFrame({"id": ids, "label": ANIMALS, "age": [30, 40], "sex": [0, 1]})
    frame.to_parquet(path) if path.suffix == ".parquet" else frame.to_csv(path, index=False)
    task = read(path)
    assert (files_of(task, tmp_path), classes(task, "all")) == (files[:2], ANIMALS)
    assert files_of(read(path, **{f"{task.kind}_column": "id"}), tmp_path) == files[:2]
    assert files_of(load_inputs(path, task.kind), tmp_path) == files[:2]


def test_each_splits_ids_are_found_in_its_own_folder(tmp_path):
    for split in ("train", "test"):
        write_files(tmp_path, [f"{split}_images/1.png", f"{split}_images/2.png"])
        write_csv(tmp_path / f"{split}.csv", [["id", "label"], [1, "cat"], [2, "dog"]])
    assert files_of(read(tmp_path), tmp_path, "test") == ["test_images/1.png", "test_images/2.png"]


def test_an_id_with_two_files_or_none_is_refused(tmp_path):
    path = write_csv(tmp_path / "rows.csv", [["id", "label"], ["a1", "cat"], ["a2", "dog"], ["a3", "dog"]])
    write_files(tmp_path, ["images/a1.jpg", "images/a2.jpg", "masks/a1.png", "masks/a3.png"])
    with pytest.raises(InputError, match="a3: there is no such file"):
        read(path)
    with pytest.raises(InputError, match=r"images/a1\.jpg, images/a1\.png"):
        read(write_files(tmp_path, ["images/a1.png"]) / "rows.csv")


def test_a_table_of_features_is_not_matched_to_numbered_files_nearby(tmp_path):
    path = write_csv(tmp_path / "people.csv", [["id", "age", "sex", "label"], [1, 5, 0, "a"], [2, 7, 1, "b"]])
    write_files(tmp_path, [f"digits/{number}.png" for number in range(9)])
    assert read(path).input_names == ["age", "sex"]


def colour_png(grey):
    """Pillow writes no 16-bit colour."""

    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    rows = b"".join(b"\0" + row.repeat(3).astype(">u2").tobytes() for row in grey)
    header = struct.pack(">IIBBBBB", *grey.shape[::-1], 16, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def write_scan(path, values, kind=np.uint16, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.array([values], dtype=np.uint16 if kind == "colour" else kind)
    path.write_bytes(colour_png(pixels)) if kind == "colour" else Image.fromarray(pixels).save(path, **options)


def shades(task):
    return [np.asarray(task.modality.opened(file))[0, :, 0].tolist() for file in column(task, "all", "image")]


@pytest.mark.parametrize(
    ("suffix", "kind", "black", "white"),
    [
        ("png", np.uint16, 0, 1023),
        ("png", np.uint16, 0, 65535),
        ("png", "colour", 0, 1023),
        ("tif", np.uint16, 0, 4095),
        ("tif", np.uint16, 29000, 31000),
        ("tif", np.int32, -1000, 3000),
        ("tif", np.float32, 0, 1023),
        ("tif", np.float32, 0, 0.01),
    ],
)
def test_case_30_one_rule_keeps_the_contrast_within_and_between_images(tmp_path, suffix, kind, black, white):
    for name, shares in {"bright": [0, 0.6, 1, 1], "dim": [0, 0.2, 0.2, 0]}.items():
        write_scan(tmp_path / name / f"1.{suffix}", black + (white - black) * np.array(shares), kind)
    task = read(tmp_path)
    assert shades(task) == shades(read(tmp_path)) == [[0, 153, 255, 255], [0, 51, 51, 0]]
    searched = sample_of(task, "all").inputs([1])[0]["image"]
    assert open_image(searched["bytes"]).getpixel((1, 0)) == (51, 51, 51)


def test_deep_images_in_a_frame_a_stuck_pixel_and_a_given_range():
    pixels = [np.array([[0, 1023, 65535]], np.uint16), np.array([[0, 341, 0]], np.uint16)]
    frame = pd.DataFrame({"image": [pixels[0], Image.fromarray(pixels[1])], "label": ANIMALS})
    assert shades(load_task(frame, for_training=False)) == [[0, 255, 255], [0, 85, 0]]
    assert shades(load_task(frame, for_training=False, pixel_range=[0, 341]))[1] == [0, 255, 0]
    with pytest.raises(InputError, match="--pixel_range takes"):
        load_task(frame, pixel_range=[5])


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_a_deep_image_is_turned_once(format):
    exif, pixels = Image.Exif(), np.arange(8, dtype=np.uint16).reshape(2, 4)
    exif[0x0112] = 6
    Image.fromarray(pixels).save(file := io.BytesIO(), format, exif=exif)
    np.testing.assert_array_equal(np.asarray(open_image(file.getvalue(), (0, 255)))[..., 0], np.rot90(pixels, -1))


def test_case_30_the_rule_is_saved_with_the_model(tmp_path):
    for number in range(10):
        write_scan(tmp_path / f"scans/dim/{number}.png", [0, 100, 200 + number])
        write_scan(tmp_path / f"scans/bright/{number}.png", [0, 900, 1023 - number])
    flags = {"max_steps": 1, "discover": False, "disable_tqdm": True}
    mc.train(tmp_path / "scans", model="convnet-small", output_dir=tmp_path / "run", **flags)
    run, dim = mc.load_result(tmp_path / "run"), str(tmp_path / "scans/dim/4.png")
    Image.fromarray(np.array([[0, 25, 51]], np.uint8)).save(tmp_path / "as trained.png")
    alone, expected = (run.predict([str(path)])["probability_dim"][0] for path in (dim, tmp_path / "as trained.png"))
    assert alone == expected != run.predict([dim], pixel_range=[0, 255])["probability_dim"][0]
