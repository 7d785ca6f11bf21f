import datasets
import numpy as np
import pytest
import torch

from hf_margctrl.data.benchmarks.imagenet9 import unbiased_accuracy
from hf_margctrl.data.benchmarks.textures import gram_vectors, texture_clusters
from hf_margctrl.errors import InputError
from tests.data.rebias_samples import SYNSETS, encoded, save_texture_model, write_imagenet
from tests.data.samples import classes, column, load, sizes
from tests.data.test_hub_datasets import host

NAMES = ["dog", "cat", "frog", "turtle", "bird", "monkey", "fish", "crab", "insect"]


def test_a_folder_gives_nine_classes_and_texture_groups_in_test(tmp_path):
    model = save_texture_model(tmp_path / "texture")
    task = load("imagenet9", data_dir=write_imagenet(tmp_path / "data"), dataset_config=f"texture_model={model}")
    assert sizes(task) == {"train": 18, "validation": 9, "test": 18, "imagenet_a": 9, "imagenet_c": 27}
    assert classes(task, "imagenet_a") == NAMES
    assert [row_id.split("/")[1] for row_id in column(task, "imagenet_a", "row_id")] == list(SYNSETS)[:9]
    assert all([name[0] for name in names] == ["1", "2", "3"] for names in column(task, "test", "texture"))
    assert task.attributes("validation") is None


@pytest.mark.parametrize("hard_labels", ["indices", "names"])
def test_the_hub_copies(hub, hard_labels):
    def pictures(count):
        return [{"bytes": encoded(np.full((8, 8, 3), 20 * shade)), "path": None} for shade in range(count)]

    features = {"image": datasets.Image()}
    rows = {"image": pictures(10), "label": list(SYNSETS.values())}
    host(hub, "ILSVRC/imagenet-1k", rows, {"train": 3, "validation": 1, "test": 1}, features)
    # ImageNet-A's classes 0 and 8 of 200 would be others in ImageNet's own numbering.
    labels = [0, 8]
    if hard_labels == "names":
        labels, features["label"] = [1, 0], datasets.ClassLabel(names=["n01641577", "n01498041"])
    host(hub, "barkermrl/imagenet-a", {"image": pictures(2), "label": labels}, ["train"], features)
    task = load("imagenet9", dataset_config="texture_model=none")
    assert (classes(task, "test"), classes(task, "imagenet_a")) == (NAMES, ["frog"])
    assert task.splits["test"][2]["image"].getpixel((0, 0)) == (40, 40, 40)


def test_gram_vectors_keep_the_distances_between_normalised_gram_matrices():
    maps = torch.rand(3, 4, 5, 5, generator=torch.Generator().manual_seed(0))
    grams = torch.einsum("nchw,ndhw->ncd", maps, maps).flatten(1)
    torch.testing.assert_close(torch.pdist(gram_vectors(maps)), torch.pdist(grams / grams.norm(dim=1, keepdim=True)))


def test_no_cluster_mixes_stripes_with_flat_colour(tmp_path):
    random = np.random.default_rng(0)
    stripes, flat = np.zeros((2, 32, 32, 3))
    stripes[::4], flat[..., 0] = 220, 200
    files = [encoded(base + random.integers(20, size=base.shape)) for base in [stripes] * 10 + [flat] * 10]
    clusters = texture_clusters(files, save_texture_model(tmp_path), seed=0)
    assert clusters.shape == (20, 3)
    assert not any(set(run[:10]) & set(run[10:]) for run in clusters.T)


def test_unbiased_accuracy_averages_large_cells_and_then_clusterings():
    cells = [("1-1", 500, 1.0), ("1-2", 10, 0.5), ("1-3", 9, 0.0), ("2-1", 519, 0.25), ("2-2", 0, None)]
    groups = [{"attributes": {"texture": name}, "n": n, "accuracy": accuracy} for name, n, accuracy in cells]
    assert unbiased_accuracy({"groups": groups}) == 0.5


def test_refusals(hub, tmp_path):
    folder = write_imagenet(tmp_path)
    with pytest.raises(InputError, match="texture_model=none"):
        load("imagenet9", data_dir=folder)
    (folder / "val").rename(folder / "sorted")
    (folder / "val").mkdir()
    with pytest.raises(InputError, match="one folder for each WordNet id"):
        load("imagenet9", data_dir=folder)
