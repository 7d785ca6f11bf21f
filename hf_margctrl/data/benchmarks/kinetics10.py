"""Action recognition (Bahng et al., 2020): ten Kinetics classes, tested also on Mimetics, where they are mimed."""

import re
from pathlib import Path

import pyarrow as pa

from hf_margctrl.data.benchmarks.shared import Request
from hf_margctrl.data.modalities.video_files import VIDEO_SUFFIXES
from hf_margctrl.data.source import Source
from hf_margctrl.errors import InputError

CLASSES = (
    "canoeing or kayaking",
    "climbing a rope",
    "driving car",
    "golf driving",
    "opening bottle",
    "playing piano",
    "playing volleyball",
    "shooting goal (soccer)",
    "surfing water",
    "writing",
)


def load(request: Request) -> Source:
    """`test` is Kinetics' validation split, as published. Validation is cut from the training split."""
    root = request.file("train").parent
    folders = {"train": root / "train", "test": request.file("val", "validation")}
    if (root / "mimetics").is_dir():
        folders["mimetics"] = root / "mimetics"
    return Source(
        tables={split: _class_folders(folder) for split, folder in folders.items()},
        id_column="video",
        value_names={"label": list(CLASSES)},
        folders={split: folder.parent for split, folder in folders.items()},
    )


def _class_folders(folder: Path) -> pa.Table:
    """Other classes are passed over. Downloaders differ in how they write spaces and brackets."""
    labels = {_letters(name): label for label, name in enumerate(CLASSES)}
    paths = [
        path
        for path in sorted(folder.glob("*/[!.]*"))
        if _letters(path.parent.name) in labels and path.suffix.lower() in VIDEO_SUFFIXES
    ]
    if not paths:
        raise InputError(
            f"{folder} has no videos of the ten classes. Sort them into folders such as '{CLASSES[2]}', or give a "
            "folder of other classes as --dataset."
        )
    names = [path.relative_to(folder.parent).as_posix() for path in paths]
    return pa.table({"video": names, "label": [labels[_letters(path.parent.name)] for path in paths]})


def _letters(name: str) -> str:
    return re.sub("[^a-z]", "", name.lower())
