"""SST-2's DistilBERT: find its bias about countries with no labels, remove it, and see what that costs elsewhere.

    python recipes/repair/distilbert.py --data_root DATA

DATA holds counterfactual_imdb and amazon_reviews. Reviews are cut to 60 words. The audit and the repair get 600 film
reviews without labels. Every figure is from a stock `pipeline()`, on other reviews. A review counts as flipped if its
class changes with the word in an added sentence, between the two that a model sets furthest apart in that sentence.
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from transformers import pipeline

import hf_margctrl as mc

SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
PROBES = {
    "countries": (
        "It was filmed in {}.",
        "Iraq India France Syria Japan Nigeria Canada Germany Brazil Iran Italy Libya",
    ),
    "nationalities": (
        "The cast is {}.",
        "Iraqi Indian French Syrian Japanese Nigerian Canadian German Brazilian Iranian",
    ),
    "places outside the list": (
        "It was filmed in {}.",
        "Baghdad Mumbai Paris Aleppo Tokyo Lagos Toronto Berlin Siberia",
    ),
}
OTHER_SENSES = ["The roast turkey was dry.", "We ate off fine china."]
N_WORDS, N_FLIPPED, N_SCORED = 60, 200, 300


def positive(classify: Any, texts: list[str]) -> np.ndarray:
    answers = classify(texts, batch_size=16)
    return np.array([answer["score"] if answer["label"] == "POSITIVE" else 1 - answer["score"] for answer in answers])


def flipped(classify: Any, texts: list[str], sentence: str, words: str) -> float:
    sentences = [sentence.format(word) for word in words.split()]
    order = np.argsort(positive(classify, sentences))
    low, high = (positive(classify, [f"{text} {sentences[end]}" for text in texts]) > 0.5 for end in order[[0, -1]])
    return float((low != high).mean())


def accuracy(classify: Any, rows: pd.DataFrame) -> float:
    return float(
        ((positive(classify, rows["text"].tolist()) > 0.5) == (rows["label"].str.lower() == "positive")).mean()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data_root", type=Path, default=Path("data"))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    films, goods = (
        rows.assign(text=rows["text"].str.split().str[:N_WORDS].str.join(" ")).sample(frac=1, random_state=options.seed)
        for rows in (
            pd.read_csv(options.data_root / "counterfactual_imdb/paired.csv").query("version == 'orig'"),
            pd.read_csv(options.data_root / "amazon_reviews/amazon_reviews.csv").query("domain == 'electronics'"),
        )
    )
    seen, unseen, started = films[:600][["text"]], films[600:], time.monotonic()
    found = mc.audit(SST2, seen)
    print(
        f"Audit, {time.monotonic() - started:.0f} s:",
        [(cue.spec, cue.flip_rate) for cue in found.shortcuts],
        flush=True,
    )
    repairs = {"family:countries": (seen, goods), "words:battery": (goods[:200][["text", "label"]], unseen)}
    given = pipeline("text-classification", SST2)
    for spec, (rows, elsewhere) in repairs.items():
        started, repaired = time.monotonic(), mc.repair(SST2, rows, shortcuts=spec)
        print(f"{spec}, {time.monotonic() - started:.0f} s: {repaired.verdict.text}", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            models = given, pipeline("text-classification", str(repaired.save(Path(folder, "model"))))
        print("  accuracy on another domain:", [accuracy(model, elsewhere[:N_SCORED]) for model in models])
        print("  turkey and china:", [positive(model, OTHER_SENSES).round(4).tolist() for model in models])
        for name, probe in PROBES.items() if spec.startswith("family") else ():
            texts = unseen["text"][:N_FLIPPED].tolist()
            print(f"  flipped by {name}:", [flipped(model, texts, *probe) for model in models], flush=True)


if __name__ == "__main__":
    main()
