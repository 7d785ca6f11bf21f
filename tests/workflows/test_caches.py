from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from hf_margctrl.data import row_cache
from hf_margctrl.results.stored import read_predictions
from tests import tiny

QUICK = ["--max_steps", 4, "--per_device_train_batch_size", 16]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_MARGCTRL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def stored_rows(cache):
    return sum(path.stat().st_size // 16 for path in cache.rglob("*.keys"))


def test_features_are_shared_until_an_image_the_model_or_its_preprocessing_changes(tmp_path, image_flags, cache):
    def new_rows(name, *flags):
        before = stored_rows(cache)
        tiny.train(tmp_path / name, *image_flags, *QUICK, "--freeze_backbone", *flags)
        return stored_rows(cache) - before

    assert new_rows("first") == 100
    assert new_rows("other", "--loss", "sd", "--seed", 1, "--split_seed", 1) == 0
    Image.new("RGB", (40, 40), "green").save(Path(image_flags[1], "7.png"))
    assert new_rows("image") == 1
    assert new_rows("size", "--image_size", 24) == 100
    weights_file = Path(image_flags[-1], "model.safetensors")
    weights = {name: weight.clone() for name, weight in load_file(weights_file).items()}
    next(weight for name, weight in weights.items() if name.endswith("running_mean"))[0] += 1
    save_file(weights, weights_file, {"format": "pt"})
    assert new_rows("model") == 100


def test_the_image_cache_changes_no_result_and_one_flag_turns_it_off(tmp_path, image_flags, cache):
    flags = [*image_flags, *QUICK, "--fit_head", "false"]  # a fitted head would cache features
    tiny.train(tmp_path / "plain", *flags, "--fast_path", "false")
    assert stored_rows(cache) == 0
    tiny.train(tmp_path / "fast", *flags)
    assert stored_rows(cache) == 100
    torch.testing.assert_close(*(read_predictions(tmp_path / name)["test"].logits for name in ("fast", "plain")))


def test_features_too_large_for_memory_are_mapped_and_give_the_same_model(tmp_path, image_flags, monkeypatch):
    flags = [*image_flags, "--freeze_backbone", "--max_steps", 3]
    tiny.train(tmp_path / "held", *flags)
    monkeypatch.setattr(row_cache, "SHARE_OF_FREE_MEMORY", 0)
    mapped = []
    monkeypatch.setattr(
        np, "memmap", lambda *args, real=np.memmap, **kwargs: mapped.append((args, kwargs)) or real(*args, **kwargs)
    )
    tiny.train(tmp_path / "mapped", *flags)
    # The features of three splits. Logits and labels, which are at most two wide, go the same way.
    assert sum(args[2:] == ("r+",) and np.prod(options["shape"][1:]) > 2 for args, options in mapped) == 3
    held, streamed = (read_predictions(tmp_path / name)["test"].logits for name in ("held", "mapped"))
    np.testing.assert_array_equal(held, streamed)
