"""Several GPUs, other systems and the launcher's precision, with the machine's facts replaced."""

import importlib.util
import math
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from transformers import Trainer, TrainingArguments

import hf_margctrl as mc
from hf_margctrl import ERMTrainer, ReBiasTrainer
from hf_margctrl.api.preparing import prepare
from hf_margctrl.api.run import fast_path
from hf_margctrl.cli import parse_settings
from hf_margctrl.errors import TrainingDiverged
from hf_margctrl.results.stored import read_predictions
from hf_margctrl.trainers.batched import can_batch
from hf_margctrl.trainers.methods.stage_key import stage_key
from tests import tiny
from tests.trainers.baselines import assert_same_weights, build, trained
from tests.trainers.two_model_setup import trainer_of

LONG_RUN = 10**6


@pytest.fixture
def two_gpus(monkeypatch):
    """`TrainingArguments` then counts two, though it still computes on the CPU."""
    stock = TrainingArguments.__post_init__

    def counting_two(arguments):
        stock(arguments)
        arguments._n_gpu = 2

    monkeypatch.setattr(TrainingArguments, "__post_init__", counting_two)
    monkeypatch.setattr(torch.nn, "DataParallel", type("DataParallel", (), {}))  # which wraps nothing


@pytest.mark.parametrize("name", ["sd", "cnc", "lff"])
def test_42_a_trainer_uses_one_of_two_gpus_and_says_how_to_use_both(tmp_path, two_gpus, monkeypatch, caplog, name):
    assert Trainer(tiny.vector_model(), tiny.arguments(tmp_path)).args.train_batch_size == 16
    trainer = trained(name, tmp_path / "two")
    monkeypatch.undo()
    assert_same_weights(trainer.model, trained(name, tmp_path / "one").model)
    assert trainer.state.global_step == 96 / 16
    assert caplog.text.count("accelerate launch --num_processes 2") == 1


def test_42_a_command_keeps_its_batch_and_says_so_once(tmp_path, two_gpus, capsys):
    flags = ["--dataset", tiny.write_csv(tmp_path / "reviews.csv", tiny.reviews(40)), "--model", "bag-of-words"]
    for seed, split in enumerate(("validation", "test"), 1):
        rows = [row | {"text": f"{split} {row['text']}"} for row in tiny.reviews(40, seed)]
        flags += [f"--{split}_file", tiny.write_csv(tmp_path / f"{split}.csv", rows), "--group_columns", "topic"]
    flags[0] = "--train_file"
    results = tiny.train(tmp_path / "run", *flags, "--per_device_train_batch_size", 8, "--num_train_epochs", 1)
    assert results["selection"]["step"] == 40 / 8
    assert capsys.readouterr().err.count("accelerate launch --num_processes 2") == 1


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    folder = tiny.write_image_folder(tmp_path_factory.mktemp("platforms") / "images", 20)
    prepared = prepare(parse_settings("train", ["--dataset", folder, "--model", "convnet-small"]), torch.device("cpu"))
    assert prepared.splits["train"].inputs.needs_loader_processes
    return prepared


@pytest.fixture
def on_a_gpu(images, monkeypatch, tmp_path):
    """A Linux machine that has all that the fast path can use."""
    monkeypatch.setattr(images, "device", torch.device("cuda"))
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: True)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name)
    monkeypatch.setattr(shutil, "which", lambda name: name)
    monkeypatch.setattr(fast_path.sysconfig, "get_path", lambda name: tmp_path)
    Path(tmp_path, "Python.h").touch()
    assert fast_path.fast_arguments(images, LONG_RUN)["torch_compile"]
    assert fast_path.loader_processes(images) == 4
    return images


@pytest.mark.parametrize("platform", ["win32", "darwin"])
def test_46_other_systems_get_no_compiler_and_no_loader_processes(on_a_gpu, monkeypatch, platform):
    monkeypatch.setattr(sys, "platform", platform)
    arguments = fast_path.fast_arguments(on_a_gpu, LONG_RUN)
    assert arguments["bf16"] and "torch_compile" not in arguments
    assert fast_path.loader_processes(on_a_gpu) == 0


@pytest.mark.parametrize("lacking", ["importlib.util.find_spec", "shutil.which", "torch.cuda.is_bf16_supported", None])
def test_46_nothing_is_compiled_without_triton_and_what_it_needs(on_a_gpu, monkeypatch, tmp_path, lacking):
    with monkeypatch.context() as patch:
        if lacking:
            patch.setattr(lacking, lambda *args, **kwargs: None)
        else:
            Path(tmp_path, "Python.h").unlink()
        assert "torch_compile" not in fast_path.fast_arguments(on_a_gpu, LONG_RUN)


@pytest.mark.parametrize(("launched", "adds_bf16"), [("no", True), ("bf16", True), ("fp16", False)])
def test_47_the_fast_path_keeps_the_launchers_precision(on_a_gpu, monkeypatch, launched, adds_bf16):
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", launched)
    assert fast_path.fast_arguments(on_a_gpu, 1)["bf16"] is adds_bf16


@pytest.mark.parametrize("launched", ["no", "fp16"])
def test_47_an_overflow_is_a_divergence_unless_the_launcher_asks_for_fp16(tmp_path, monkeypatch, launched):
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", launched)
    plain, rebias = trainer_of(ERMTrainer, tmp_path), trainer_of(ReBiasTrainer, tmp_path)
    rebias.train()
    assert not rebias.args.fp16
    assert rebias.biased[0].scaler.get_scale() == (2**16 if launched == "fp16" else 1)
    rebias.monitor.note(biased_grad_norm=torch.tensor(math.inf))
    for overflow in (rebias.monitor.check, lambda: plain.log({"loss": math.inf})):
        if launched == "fp16":
            overflow()
        else:
            with pytest.raises(TrainingDiverged):
                overflow()


def test_47_the_launchers_precision_is_part_of_what_a_run_computes(tmp_path, monkeypatch):
    facts = []
    for launched in ("no", "bf16"):
        monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", launched)
        trainer = build("sd", tmp_path)
        facts.append((can_batch(trainer), stage_key(trainer, "predictions", [])))
    assert [batches for batches, _ in facts] == [True, False]
    assert facts[0][1] != facts[1][1]


def test_a_run_in_bf16_is_refitted_and_scored_as_its_saved_model_predicts(tmp_path):
    rows = pd.DataFrame(tiny.reviews(60))
    flags = {"bf16": True, "use_cpu": True, "max_steps": 4, "eval_strategy": "no", "learning_rate": 1e-3}
    run = mc.train(rows, loss="dfr", model=tiny.save_text_backbone(tmp_path), group_columns=["topic"], **flags)
    stored = read_predictions(run.folder)["test"]
    texts = [rows.text[int(row_id.rpartition("-")[2])] for row_id in stored.row_ids.to_pylist()]
    tokens = tiny.tokenizer()(texts, padding=True, return_tensors="pt", return_token_type_ids=False)
    for model in (run.model, mc.load_model(run.folder)):
        np.testing.assert_allclose(model(**tokens).logits.detach(), stored.logits, rtol=1e-4, atol=1e-4)
