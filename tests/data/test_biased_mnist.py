from collections import Counter

import datasets
import numpy as np
import pytest
import torch
from transformers import ViTImageProcessor

from hf_margctrl.data.benchmarks.biased_mnist import assign_colours
from hf_margctrl.data.modalities.image_batches import BitmapInputs, ImageInputs, ImagePreprocessing, image_inputs
from hf_margctrl.errors import InputError
from tests.data.rebias_samples import digits, encoded, write_mnist
from tests.data.samples import column, group_sizes, load, sizes
from tests.data.test_hub_datasets import host


@pytest.fixture
def mnist(tmp_path):
    return write_mnist(tmp_path / "mnist")


def test_the_rest_of_a_digit_goes_in_chunks_to_the_other_colours():
    colours = assign_colours(np.full(1000, 3), 0.98, np.random.default_rng(0))
    assert (colours == 3).sum() == 980
    assert sorted(Counter(colours[colours != 3].tolist()).values()) == [2, 3, 3, 3, 3, 3, 3]


def test_splits_and_pixels(mnist):
    task = load("biased-mnist", data_dir=mnist, dataset_config="rho=1")
    assert sizes(task) == {"train": 190, "validation": 10, "test": 100, "test_biased": 100}
    assert set(group_sizes(task, "test").values()) == {1}
    assert group_sizes(task, "train").keys() == group_sizes(task, "test_biased").keys()
    three = task.splits["test_biased"][3]
    expected = np.full((28, 28, 3), (225, 225, 0))
    expected[5, :4] = 255
    np.testing.assert_array_equal(three["image"], expected)
    assert (three["label"], three["colour"]) == (3, "yellow")


def test_the_hub_copy_gives_the_same_task(hub, mnist):
    images, labels = digits(100)
    rows = {"image": [{"bytes": encoded(image, "PNG"), "path": None} for image in images], "label": labels}
    host(hub, "ylecun/mnist", rows, {"train": 2, "test": 1}, features={"image": datasets.Image()})
    hosted, local = load("biased-mnist"), load("biased-mnist", data_dir=mnist)
    assert hosted.hub_id == "ylecun/mnist"
    for split in local.splits:
        assert column(hosted, split, "image") == column(local, split, "image")


@pytest.mark.parametrize(
    ("side", "resample", "is_quick"), [(28, 2, True), (14, 2, True), (14, 0, False), (56, 2, False)]
)
def test_bitmaps_give_the_batches_and_cache_keys_that_decoding_would(mnist, side, resample, is_quick):
    split = load("biased-mnist", data_dir=mnist, validation_from_train=0.2).splits["validation"]
    preprocessing = ImagePreprocessing(ViTImageProcessor(size={"height": side, "width": side}, resample=resample))
    chosen, decoded = image_inputs(split, preprocessing), ImageInputs(split, preprocessing)
    assert isinstance(chosen, BitmapInputs) == is_quick
    assert chosen.content_keys() == decoded.content_keys()
    batches = [inputs.finish(inputs.fetch(np.array([5, 0, 17])), None) for inputs in (chosen, decoded)]
    torch.testing.assert_close(*batches, rtol=0, atol=0.01)


def test_refusals(mnist):
    with pytest.raises(InputError, match="from 0 to 1"):
        load("biased-mnist", data_dir=mnist, dataset_config="rho=99")
    damaged = mnist / "t10k-images-idx3-ubyte.gz"
    damaged.write_bytes(damaged.read_bytes()[:-20])
    with pytest.raises(InputError, match=r"t10k-images.*Download MNIST again"):
        load("biased-mnist", data_dir=mnist)


def test_the_real_digits(shared_data):
    task = load("biased-mnist", data_dir=shared_data / "mnist", dataset_config="rho=0.999")
    assert sizes(task) == {"train": 57_000, "validation": 3000, "test": 10_000, "test_biased": 10_000}
    assert 57 <= sum(size for size in group_sizes(task, "train").values() if size < 100) <= 67
    cells = group_sizes(task, "test")
    assert len(cells) == 100 and min(cells.values()) > 80
