"""Does repair remove a planted phrase, and what does it cost where there is none?

    python recipes/repair/reviews.py --reviews REVIEWS.csv --words 40

The table has the columns text and label (negative or positive). Every score is on 1,000 reviews that no step has seen.

Each case sees 2,000 reviews, on which MiniLM is first fine-tuned for 2 epochs. The phrase is in 95% of the positive and
5% of the negative ones, and says nothing of the label in the scored reviews. That case audits, and then repairs the
first finding. In the others, the groups are the classes.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import hf_margctrl as mc
from hf_margctrl.cli import main as hf_margctrl

PHRASE = " Sent from my iPhone"
SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
N_SEEN, N_UNSEEN = 2000, 1000


def with_phrase(rows: pd.DataFrame, share: float, generator: np.random.Generator) -> pd.DataFrame:
    """`share` of the positive rows get the phrase, and the same share of the negative ones go without."""
    has = generator.random(len(rows)) < np.where(rows["label"] == "positive", share, 1 - share)
    return rows.assign(text=rows["text"].where(~has, rows["text"] + PHRASE), phrase=has)


def fine_tuned(rows: pd.DataFrame, folder: Path, seed: int) -> mc.TrainResult:
    """MiniLM. Its splits come from `rows`, so the audit and the repair meet rows that it trained on."""
    flags = {"num_train_epochs": 2, "select": "last", "discover": False, "seed": seed, "disable_tqdm": True}
    return mc.train(rows[["text", "label"]], output_dir=folder / "given", **flags)


def scores(model: mc.Result, rows: pd.DataFrame) -> str:
    is_right = model.predict(rows[["text"]])["prediction"].str.lower() == rows["label"]
    groups = is_right.groupby([rows[column] for column in ("label", "phrase") if column in rows]).mean()
    return f"worst group {100 * groups.min():.1f}, accuracy {100 * is_right.mean():.1f}"


def planted(seen: pd.DataFrame, unseen: pd.DataFrame, folder: Path, seed: int) -> str:
    generator = np.random.default_rng(seed)
    seen, unseen = with_phrase(seen, 0.95, generator), with_phrase(unseen, 0.5, generator)
    seen[["text", "label"]].to_csv(folder / "reviews.csv", index=False)
    given = fine_tuned(seen, folder, seed)
    common = ["--model", str(given.folder), "--dataset", str(folder / "reviews.csv")]
    shortcut = ["--shortcut", f"found:{folder / 'audit'}#1", "--seed", str(seed), "--discover", "false"]
    for command, flags in (("audit", []), ("repair", shortcut)):
        if status := hf_margctrl([command, *common, *flags, "--output_dir", str(folder / command)]):
            sys.exit(status)
    found, fixed = mc.load_result(folder / "audit").shortcuts[0], mc.load_result(folder / "repair")
    return f"found {found.name}; given: {scores(given, unseen)}; repaired: {scores(fixed, unseen)}"


def clean(seen: pd.DataFrame, unseen: pd.DataFrame, folder: Path, seed: int) -> str:
    given = fine_tuned(seen, folder, seed)
    fixed = mc.repair(given, seen, seed=seed, discover=False)
    return f"{fixed.verdict.outcome}; given: {scores(given, unseen)}; repaired: {scores(fixed, unseen)}"


def sst2(seen: pd.DataFrame, unseen: pd.DataFrame, folder: Path, seed: int) -> str:
    found = mc.audit(SST2, seen)
    fixed = mc.repair(SST2, seen, shortcuts=found.shortcuts[:1], seed=seed, discover=False)
    names = [one.name for one in found.shortcuts]
    return f"found {names}; {fixed.verdict.text} Given: {scores(found, unseen)}; repaired: {scores(fixed, unseen)}"


CASES: dict[str, Callable[..., str]] = {case.__name__: case for case in (planted, clean, sst2)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reviews", type=Path, required=True)
    parser.add_argument("--words", type=int, help="keep only so many of each review's words")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(3))
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    reviews = pd.read_csv(options.reviews, usecols=["text", "label"])
    reviews["text"] = reviews["text"].str.split().str[: options.words].str.join(" ")
    for seed in options.seeds:
        drawn = reviews.sample(N_SEEN + N_UNSEEN, random_state=seed)
        for name in options.cases:
            with tempfile.TemporaryDirectory() as scratch:
                outcome = CASES[name](drawn[:N_SEEN], drawn[N_SEEN:], Path(scratch), seed)
            print(f"{name}, seed {seed}: {outcome}", flush=True)
