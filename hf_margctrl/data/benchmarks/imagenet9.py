"""9-class ImageNet (Bahng et al., 2020), scored by texture cluster and on ImageNet-A and ImageNet-C."""

import pkgutil
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np
import pyarrow as pa

from hf_margctrl.data.benchmarks.shared import Request
from hf_margctrl.data.benchmarks.textures import texture_clusters
from hf_margctrl.data.modalities.image import IMAGE_SUFFIXES
from hf_margctrl.data.modalities.stored_files import FILE_TYPE
from hf_margctrl.data.source import Source
from hf_margctrl.data.stacking import take_rows
from hf_margctrl.errors import InputError

HUB_ID, HARD_HUB_ID = "ILSVRC/imagenet-1k", "barkermrl/imagenet-a"
TEXTURE_MODEL = "timm/vgg16.tv_in1k"
CLASSES = {
    "dog": (151, 207, 234, 235, 254),
    "cat": range(281, 286),
    "frog": range(30, 33),
    "turtle": range(33, 38),
    "bird": (89, 90, 94, 96, 97),
    "monkey": (372, 373, 374, 375, 378),
    "fish": range(393, 398),
    "crab": range(118, 122),
    "insect": range(306, 311),
}
# ImageNet-C holds these four for tuning, and leaves them out of its score.
EXTRA_CORRUPTIONS = ("speckle_noise", "gaussian_blur", "spatter", "saturate")
FEWEST_IN_A_CELL = 10


def load(request: Request, *, texture_model: str = TEXTURE_MODEL) -> Source:
    """`test` is ImageNet's validation split, as published. Validation is cut from the training split."""
    source = _from_folder(request) if request.data_dir else _from_hub(request)
    source.value_names = {"label": list(CLASSES)}
    if texture_model.lower() != "none":
        test = source.tables["test"]
        files = [file["bytes"] or file["path"] for file in test["image"].to_pylist()]
        clusters = texture_clusters(files, texture_model, request.split_seed)
        names = [[f"{run + 1}-{cluster + 1}" for run, cluster in enumerate(row)] for row in clusters.tolist()]
        source.tables["test"], source.group_columns = test.append_column("texture", pa.array(names)), ["texture"]
    return source


def unbiased_accuracy(split: Mapping[str, Any]) -> float | None:
    """From `results.json`'s test split: the mean over class-texture cells that are large enough, then clusterings."""
    by_clustering = defaultdict(list)
    for group in split["groups"]:
        if group["n"] >= FEWEST_IN_A_CELL and "texture" in group["attributes"]:
            by_clustering[group["attributes"]["texture"].partition("-")[0]].append(group["accuracy"])
    return mean(map(mean, by_clustering.values())) if by_clustering else None


def _synsets(subset: str = "imagenet") -> list[str]:
    """The WordNet id of each class, in the order of its indices, from the lists that timm ships."""
    return (pkgutil.get_data("timm.data", f"_info/{subset}_synsets.txt") or b"").decode().split()


def _class_of_synset() -> dict[str, int]:
    synsets = _synsets()
    return {synsets[index]: label for label, indices in enumerate(CLASSES.values()) for index in indices}


def _from_folder(request: Request) -> Source:
    root = request.file("train").parent
    corrupted = [path for depth in ("*", "*/*") for path in sorted(root.glob(f"imagenet-c/{depth}/[1-5]"))]
    folders = {"train": [root / "train"], "test": [request.file("val", "validation")]}
    if (root / "imagenet-a").is_dir():
        folders["imagenet_a"] = [root / "imagenet-a"]
    if (root / "imagenet-c").is_dir():
        folders["imagenet_c"] = [path for path in corrupted if path.parent.name not in EXTRA_CORRUPTIONS]
    tables = {split: _synset_folders(root, parents) for split, parents in folders.items()}
    for split, table in tables.items():
        if not len(table):
            layout = "imagenet-c/fog/1" if split == "imagenet_c" else folders[split][0].name
            raise InputError(
                f"{root} has no {split} images of the nine classes. Sort them into one folder for each WordNet id, "
                f"as in {layout}/n01641577/."
            )
    return Source(tables=tables, folders=dict.fromkeys(tables, root))


def _synset_folders(root: Path, parents: Sequence[Path]) -> pa.Table:
    classes = _class_of_synset()
    found = [
        (path, label)
        for parent in parents
        for synset, label in classes.items()
        for path in sorted((parent / synset).glob("[!.]*"))
        if path.suffix.lower() in IMAGE_SUFFIXES
    ]
    images = pa.array([{"bytes": None, "path": str(path.absolute())} for path, _ in found], FILE_TYPE)
    ids = [path.relative_to(root).as_posix() for path, _ in found]
    return pa.table({"image": images, "label": [label for _, label in found], "row_id": ids})


def _from_hub(request: Request) -> Source:
    source = request.from_hub(HUB_ID, ["image", "label"])
    if not {"train", "validation"} <= source.tables.keys():
        raise InputError(f"{HUB_ID} lacks a train or validation split. Give a local copy with --data_dir.")
    hard = Request(request.dataset).from_hub(HARD_HUB_ID, ["image", "label"])
    names = hard.value_names.get("label", [])
    hard_synsets = names if names and set(names) <= set(_synsets()) else _synsets("imagenet_a")
    source.tables = {
        "train": _nine_classes(source.tables["train"], _synsets(), HUB_ID),
        "test": _nine_classes(source.tables["validation"], _synsets(), HUB_ID),
        "imagenet_a": _nine_classes(pa.concat_tables(hard.tables.values()), hard_synsets, HARD_HUB_ID),
    }
    source.version = f"{source.version} {hard.version}"
    return source


def _nine_classes(table: pa.Table, synsets: Sequence[str], origin: str) -> pa.Table:
    indices, classes = table["label"].to_numpy(), _class_of_synset()
    is_valid = indices.dtype.kind == "i" and indices.min() >= 0 and indices.max() < len(synsets)
    labels = np.array([classes.get(synset, -1) for synset in synsets])[indices] if is_valid else np.array([])
    if not len(rows := np.flatnonzero(labels >= 0)):
        raise InputError(f"The labels of {origin} are not its {len(synsets):,} class indices. Use --data_dir.")
    return take_rows(table.select(["image"]), rows).append_column("label", pa.array(labels[rows]))
