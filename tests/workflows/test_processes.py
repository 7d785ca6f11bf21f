"""Real processes: several at once, and ones that are killed."""

import json
import multiprocessing
import random
import signal
import time
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from transformers import Dinov2Config, Dinov2Model, ViTImageProcessor

from hf_margctrl.cli import main
from tests import tiny
from tests.preferences.made import pairs
from tests.processes import free_port, python, ranks

RECIPES = Path(__file__).parents[2] / "recipes"
SCRIPT = """
import gc, json, sys
gc.disable()  # to save searching the objects of torch and transformers
from hf_margctrl.cli import main
for flags in json.loads(sys.argv[1]):
    assert main(["train", *map(str, flags)]) == 0
    gc.freeze()
"""


def launch_two(folder, runs):
    """A real `accelerate launch`, whose processes import everything afresh."""
    (folder / "runs.py").write_text(SCRIPT)
    flags = ["--config_file", RECIPES / "accelerate/two_cpu_processes.yaml", "--main_process_port", free_port()]
    script = [folder / "runs.py", json.dumps(runs, default=str)]
    return python("-m", "accelerate.commands.launch", *flags, *script, GLOO_SOCKET_IFNAME="lo", CUDA_VISIBLE_DEVICES="")


def assert_same_run(folder, other, n_processes):
    ours, theirs = (json.loads((path / "results.json").read_text()) for path in (folder, other))
    assert ours["settings"]["processes"] == n_processes
    torch.testing.assert_close(
        load_file(folder / "model.safetensors"), load_file(other / "model.safetensors"), rtol=1e-3, atol=1e-5
    )
    for name, split in theirs["splits"].items():
        for group, expected in zip(ours["splits"][name]["groups"], split["groups"], strict=True):
            assert (group["n"], group["accuracy"]) == (expected["n"], expected["accuracy"])
            assert not group["n"] or group["loss"] == pytest.approx(expected["loss"], abs=1e-4, rel=0.01)
    return ours


def test_two_processes_give_the_weights_and_metrics_of_one(tmp_path, text_flags, image_flags):
    # DINOv2 has a weight that training never uses, which DDP must be told to look for.
    dinov2 = Dinov2Config(hidden_size=8, num_hidden_layers=1, num_attention_heads=2, image_size=16, patch_size=8)
    Dinov2Model(dinov2).save_pretrained(tmp_path / "dinov2")
    ViTImageProcessor(size={"height": 16, "width": 16}).save_pretrained(tmp_path / "dinov2")
    pairs(80).assign(topic=["film", "book"] * 40).to_csv(tmp_path / "pairs.csv", index=False)
    common = [
        *text_flags,
        "--optim",
        "sgd",
        "--learning_rate",
        0.05,
        "--num_train_epochs",
        2,
        "--per_device_eval_batch_size",
        3,
    ]
    variants = {
        "erm": ["--loss", "erm", "--save_steps", 5],
        "sd": ["--loss", "sd", "--balance", "group", "--gradient_accumulation_steps", 2],
        "damp": ["--loss", "sigma-damp", "--lora", "--balance", "class"],
        "images": ["--loss", "sd", *image_flags, "--model", tmp_path / "dinov2"],
        "log": ["--loss", "marg-log", "--freeze_backbone"],
        "auto": ["--loss", "auto", "--lora"],
        "pairs": ["--loss", "sd", "--lora", "--dataset", tmp_path / "pairs.csv"],
    }
    runs = [
        [*common, *flags, "--per_device_train_batch_size", 8, "--output_dir", tmp_path / f"{name}2"]
        for name, flags in variants.items()
    ]
    assert launch_two(tmp_path, runs).count("test: ") == len(variants)
    for name, flags in variants.items():
        tiny.train(tmp_path / name, *common, *flags, "--per_device_train_batch_size", 16)
        assert_same_run(tmp_path / f"{name}2", tmp_path / name, 2)


def test_three_processes_count_each_of_22_rows_once(tmp_path):
    common = ["--dataset_config", "n=22,d=10,rho=0.7", "--max_steps", 4, "--per_device_eval_batch_size", 8]
    shared = [*common, "--per_device_train_batch_size", 4, "--output_dir", tmp_path / "three"]
    with ranks(3, RECIPES / "train.py", *shared):
        tiny.train(tmp_path / "one", *common, "--per_device_train_batch_size", 12)
    results = assert_same_run(tmp_path / "three", tmp_path / "one", 3)
    assert sum(group["n"] for group in results["splits"]["test"]["groups"]) == 22
    assert (
        results["history"]["validation"]["accuracy"]
        == json.loads((tmp_path / "one/results.json").read_text())["history"]["validation"]["accuracy"]
    )


@pytest.mark.filterwarnings("ignore:.*fork")
def test_ten_kills_at_random_moments_change_no_weight(tmp_path, text_flags, capsys):
    """A checkpoint is saved at every step, so about half of the kills fall inside a save."""
    flags = [
        *text_flags,
        "--model",
        tiny.save_text_backbone(tmp_path / "dropout", dropout=0.1),
        "--loss",
        "sd",
        "--balance",
        "class",
    ]
    flags += ["--num_train_epochs", "3", "--eval_strategy", "epoch", "--save_steps", "1", "--learning_rate", "0.01"]
    unbroken = tiny.train(tmp_path / "unbroken", *flags)
    generator, kills = random.Random(0), 0
    for attempt in range(40):
        folder = tmp_path / f"killed{attempt}"
        process = multiprocessing.get_context("fork").Process(target=tiny.train, args=(folder, *flags))
        process.start()
        step = generator.randint(1, 13)
        while process.is_alive() and not any(int(path.name[11:]) >= step for path in folder.glob("checkpoint-*")):
            time.sleep(0.001)
        time.sleep(generator.uniform(0, 0.04))
        process.kill()
        process.join()
        if process.exitcode != -signal.SIGKILL or not (folder / "unfinished_run.json").exists():
            continue
        if kills == 0:
            assert main(["train", "--output_dir", str(folder), *flags, "--seed", "1"]) == 2
            assert "differs in: seed" in capsys.readouterr().err
        resumed = tiny.train(folder, *flags)
        assert step == 1 or "Continuing from" in capsys.readouterr().err
        assert (resumed["splits"], resumed["history"]) == (unbroken["splits"], unbroken["history"])
        torch.testing.assert_close(
            load_file(folder / "model.safetensors"), load_file(tmp_path / "unbroken/model.safetensors"), rtol=0, atol=0
        )
        if (kills := kills + 1) == 10:
            break
    assert kills == 10
