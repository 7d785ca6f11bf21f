"""The arms of peers.py that wait for a backbone. Each yields its name, its seconds and a note, the baseline first."""

import argparse
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from processes import DINOV2, MINILM, SST2, command, python

import hf_margctrl as mc

Arms = Iterator[tuple[str, float, str]]

MOST_TOKENS, N_REVIEWS, N_WORDS, N_IMAGES = 128, 800, 100, 2000
PIPELINE = """
import sys, pandas as pd, transformers
classify = transformers.pipeline("text-classification", sys.argv[1])
print(*(answer["label"] for answer in classify(pd.read_csv(sys.argv[2]).text.tolist(), batch_size=32, truncation=True)))
"""
README = """
import sys, time, hf_margctrl as mc
started = time.monotonic()
found, audited = mc.audit(sys.argv[1], sys.argv[2]), time.monotonic()
mc.repair(found, sys.argv[2], shortcuts=["family:countries"])
print(audited - started, time.monotonic() - audited)
"""
SENTENCE_TRANSFORMERS = """
import sys, pandas as pd, sentence_transformers
sentence_transformers.SentenceTransformer(sys.argv[1]).encode(pd.read_csv(sys.argv[2]).text.tolist())
"""
PLAIN_LOOP = """
import sys, pandas as pd, torch, transformers
from PIL import Image
model = transformers.AutoModel.from_pretrained(sys.argv[1])
processor = transformers.AutoImageProcessor.from_pretrained(sys.argv[1])
files = pd.read_csv(sys.argv[2]).image.tolist()
with torch.inference_mode():
    for start in range(0, len(files), 32):
        model(**processor([Image.open(file).convert("RGB") for file in files[start : start + 32]], return_tensors="pt"))
"""


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    started = time.monotonic()
    done = work()
    return time.monotonic() - started, done


def reviews(options: argparse.Namespace) -> str:
    rows = pd.read_csv(options.data_root / "counterfactual_imdb/paired.csv").query("version == 'orig'")
    words = rows["text"].str.split()
    texts = words[words.str.len() >= N_WORDS].sample(N_REVIEWS, random_state=0).str[:N_WORDS].str.join(" ")
    texts.to_csv(path := options.work_dir / "reviews.csv", index=False)
    return str(path)


def pipeline(options: argparse.Namespace) -> Arms:
    flags, folder = {"model": SST2, "dataset": reviews(options)}, options.work_dir
    theirs = python("-c", PIPELINE, *flags.values())
    yield "pipeline()", theirs.seconds, ""
    for fast in ("true", "false"):
        ours = command("predict", flags | {"fast_path": fast, "output_file": folder / f"{fast}.csv"})
        n_same = (pd.read_csv(folder / f"{fast}.csv")["prediction"] == theirs.printed.split()).sum()
        yield f"predict --fast_path {fast}", ours.seconds, f"the same class in {n_same} rows"
    moved = np.abs(np.subtract(*(pd.read_csv(folder / f"{fast}.csv").iloc[:, -1] for fast in ("true", "false"))))
    print(f"Rounding moves a probability by {moved.mean():.4f} on average, and at most by {moved.max():.3f}.")
    ours = command("audit", flags | {"output_dir": folder / "audit"})
    trials = [check.trial for check in mc.load_result(folder / "audit").record.shortcuts.checks if check.trial]
    yield "audit", ours.seconds, f"{len(trials)} flip rates, to ±{50 * max(np.ptp(t['interval']) for t in trials):.1f}"


def repair(options: argparse.Namespace) -> Arms:
    for name, seconds in zip(
        ("audit", "repair"), python("-c", README, SST2, reviews(options)).printed.split(), strict=True
    ):
        yield name, float(seconds), ""


def frozen_runs(model: str, table: Any) -> Arms:
    """Ours also trains a head, scores it, and saves the model and its report."""
    flags = {"model": model, "dataset": table, "freeze_backbone": True, "discover": False}
    for flag, value in (("speed", "exact"), ("fast_path", "false"), ("speed", "fast")):
        yield f"train --freeze_backbone --{flag} {value}", command("train", flags | {flag: value}).seconds, ""


def posts(options: argparse.Namespace) -> pd.DataFrame:
    rows = pd.read_csv(options.data_root / "hatexplain/final_hateXplain.csv").drop_duplicates("comment")
    return pd.DataFrame({"text": rows["comment"], "label": (rows["label"] != "normal").astype(int)})


def text(options: argparse.Namespace) -> Arms:
    (rows := posts(options)).to_csv(table := options.work_dir / "posts.csv", index=False)
    yield "sentence-transformers", python("-c", SENTENCE_TRANSFORMERS, MINILM, table).seconds, f"{len(rows):,} posts"
    yield from frozen_runs(MINILM, table)


def images(options: argparse.Namespace) -> Arms:
    """The classes are equally large, so that `fast` leaves out no row."""
    folder, table = options.data_root / "waterbirds", options.work_dir / "images.csv"
    rows = pd.read_csv(folder / "metadata.csv").groupby("y").sample(N_IMAGES // 2, random_state=0)
    pd.DataFrame({"image": f"{folder}/" + rows["img_filename"], "label": rows["y"]}).to_csv(table, index=False)
    yield "a plain loop", python("-c", PLAIN_LOOP, DINOV2, table).seconds, f"{len(rows):,} images"
    yield from frozen_runs(DINOV2, table)


def warm(options: argparse.Namespace) -> Arms:
    flags = {"dataset": "waterbirds", "data_dir": options.data_root / "waterbirds", "model": DINOV2}
    flags |= {"freeze_backbone": True, "loss": "auto", "select": "label-balanced", "validation_from_train": 0.2}
    versions = ({"other": {"checkout": options.release.resolve()}} if options.release else {}) | {"this": {}}
    for version, where in versions.items():
        for number, (state, seed) in enumerate([("first", 0), ("again", 0), ("another seed", 1), ("another seed", 2)]):
            folder = options.work_dir / f"{version}-{number}"
            cost = command(
                "train", flags | {"seed": seed, "output_dir": folder}, cache=options.work_dir / version, **where
            )
            worst = mc.load_result(folder).splits["test"].worst_group_accuracy
            yield f"{version} version, {state}", cost.seconds, f"worst group {100 * worst:.1f}"


def layers(options: argparse.Namespace) -> Arms:
    """Five epochs of 1,600 posts at a batch size of 32, and one scoring of 400 more."""
    import transformers
    from datasets import Dataset

    rows = posts(options).sample(2000, random_state=0).assign(split=["train"] * 1600 + ["validation", "test"] * 200)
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
