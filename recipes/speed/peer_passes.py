"""The arms of peers.py that wait for a backbone. Each yields its name, its seconds and a note, the baseline first."""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import transformers
from datasets import Dataset

import hf_margctrl as mc
from hf_margctrl.api.preparing import prepare
from hf_margctrl.data.loading import load_task
from hf_margctrl.data.rows import rows_from
from hf_margctrl.models.inference import predict_features
from hf_margctrl.results.stored import read_results
from hf_margctrl.settings.train import TrainSettings

Arms = Iterator[tuple[str, float, str]]

MINILM, MOST_TOKENS = "sentence-transformers/all-MiniLM-L6-v2", 128
INT8_WEIGHTS = {"AVX2": "QUInt8", "AVX-512 VNNI": "QInt8"}
ROUNDS, SEEDS = 3, (0, 1, 2)


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    started = time.monotonic()
    done = work()
    return time.monotonic() - started, done


def verdict(options: argparse.Namespace) -> Arms:
    flags = "--dataset waterbirds --model facebook/dinov2-small --freeze_backbone --loss auto --select label-balanced"
    common = [
        *flags.split(),
        "--validation_from_train",
        "0.2",
        "--data_dir",
        options.data_root.resolve() / "waterbirds",
    ]

    def run(name: str, cache: str, *more: str, checkout: Path = Path(__file__).parents[2]) -> tuple[str, float, str]:
        folder, environment = options.work_dir / name, os.environ | {"HF_MARGCTRL_CACHE": str(options.work_dir / cache)}
        command = [sys.executable, "-m", "hf_margctrl", "train", *common, *more, "--output_dir", folder]
        seconds, _ = timed(
            partial(subprocess.run, command, cwd=checkout, env=environment, stdout=sys.stderr, check=True)
        )
        results = read_results(folder)
        ours, erm = (
            100 * own["worst_group_accuracy"] for own in (results["splits"]["test"], results["verdict"]["erm"])
        )
        return name, seconds, f"worst group {ours:.1f}, its ERM {erm:.1f}"

    for speed in ("exact", "fast"):
        yield run(f"{speed}, cold", speed, "--speed", speed, "--seed", "0")
    for seed in map(str, SEEDS[1:]):
        for speed in ("exact", "fast"):
            yield run(f"{speed}, warm, seed {seed}", speed, "--speed", speed, "--seed", seed)
        if options.release:
            yield run(f"the other version, warm, seed {seed}", "exact", "--seed", seed, checkout=options.release)


def posts(options: argparse.Namespace, n_rows: int) -> pd.DataFrame:
    task = load_task("hatexplain", data_dir=options.data_root / "hatexplain")
    return task.splits["train"].select_columns(["text", "label"]).to_pandas().sample(n_rows, random_state=0)


def text(options: argparse.Namespace) -> Arms:
    """Tokenising is timed, and loading is not. The median of rounds that take turns."""
    from sentence_transformers import SentenceTransformer

    rows = posts(options, 2000)
    texts, encoder = rows["text"].tolist(), SentenceTransformer(MINILM, device="cpu")
    encoder.max_seq_length = MOST_TOKENS
    arms = {"sentence-transformers": partial(encoder.encode, texts)}
    for processors, weight_type in INT8_WEIGHTS.items():
        session = _int8_session(weight_type, options.work_dir)
        arms[f"ONNX Runtime, dynamic int8 for {processors}"] = partial(_encoded_in_int8, session, encoder, texts)
    for speed, loss in (("exact", "erm"), ("fast", "erm"), ("fast", "auto")):
        settings = TrainSettings(model=MINILM, freeze_backbone=True, max_length=MOST_TOKENS, speed=speed, loss=loss)
        prepared = prepare(settings, torch.device("cpu"), load_task(rows.head(50)))
        as_rows = partial(
            rows_from, prepared.task.modality, [{"text": one} for one in texts], prepared.blueprint.processor
        )
        arms[f"{speed}, for {loss}"] = partial(
            lambda model, rows: predict_features(model, rows()), prepared.frozen.model, as_rows
        )
    rounds = [{name: timed(arm)[0] for name, arm in arms.items()} for _ in range(ROUNDS)]
    for name in arms:
        seconds = statistics.median(own[name] for own in rounds)
        yield name, seconds, f"{len(texts) / seconds:.0f} rows a second"


def _int8_session(weight_type: str, folder: Path) -> Any:
    """What the library's ONNX back end runs. That back end itself needs an older transformers."""
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from onnxruntime.quantization import QuantType, quantize_dynamic

    folder.mkdir(exist_ok=True)
    exported = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    quantize_dynamic(exported, folder / "int8.onnx", per_channel=True, weight_type=QuantType[weight_type])
    return onnxruntime.InferenceSession(folder / "int8.onnx")


def _encoded_in_int8(session: Any, encoder: Any, texts: list[str]) -> None:
    texts = sorted(texts, key=len)
    for start in range(0, len(texts), 32):
        tokens = encoder.tokenizer(texts[start : start + 32], padding=True, truncation=True, max_length=MOST_TOKENS)
        session.run(None, {name: np.array(values) for name, values in tokens.items()})[0].mean(axis=1)


def layers(options: argparse.Namespace) -> Arms:
    """Five epochs of 1,600 posts at a batch size of 32, and one scoring of 400 more."""
    rows = posts(options, 2000).assign(split=["train"] * 1600 + ["validation", "test"] * 200)
    training = {"num_train_epochs": 5, "per_device_train_batch_size": 32, "learning_rate": 1e-4, "save_strategy": "no"}

    def stock() -> float:
        tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM)
        model = transformers.AutoModelForSequenceClassification.from_pretrained(MINILM)
        for frozen in (model.bert.embeddings, model.bert.encoder.layer[:-2]):
            frozen.requires_grad_(False)
        tokens = tokenizer(rows["text"].tolist(), truncation=True, max_length=MOST_TOKENS)
        data = Dataset.from_dict({**tokens, "label": rows["label"]})
        arguments = transformers.TrainingArguments(options.work_dir / "stock", report_to="none", **training)
        trainer = transformers.Trainer(model, arguments, train_dataset=data.take(1600), processing_class=tokenizer)
        trainer.train()
        predicted = trainer.predict(data.skip(1600))
        return float((predicted.predictions.argmax(axis=1) == predicted.label_ids)[1::2].mean())

    def ours() -> float:
        flags = {
            "max_length": MOST_TOKENS,
            "eval_strategy": "no",
            "select": "last",
            "discover": False,
            "heat_maps": False,
        }
        return mc.train(rows, model=MINILM, train_layers=2, **flags, **training).splits["test"].accuracy

    for name, arm in {"a stock Trainer, with dynamic padding": stock, "--train_layers 2": ours}.items():
        seconds, accuracy = timed(arm)
        yield name, seconds, f"accuracy {accuracy:.1%}"
