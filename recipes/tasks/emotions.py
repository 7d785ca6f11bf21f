"""Several labels: a phrase is planted for one of GoEmotions' 28. Does the audit find it, and repair take it out?

    python recipes/tasks/emotions.py --data_root DATA

Frozen MiniLM trains on 4,000 rows. The phrase is in 90% of those labelled curiosity, and 3% of the others. Each of
2,000 test rows is scored with the phrase and without. The oracle is ERM with the phrase randomised.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd

import hf_margctrl as mc

LABEL, PHRASE = "curiosity", "Posted from the mobile app."
SIZES = {"train": 4000, "dev": 1000, "test": 2000}
FLAGS = {"multi_label": True, "freeze_backbone": True, "discover": False, "disable_tqdm": True}
MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def signed(rows: pd.DataFrame, has: np.ndarray) -> pd.DataFrame:
    return rows.assign(text=rows["text"].where(~has, rows["text"] + " " + PHRASE))


def measure(every: pd.DataFrame, seed: int) -> None:
    """The phrase is in 90% of the label's rows and 3% of the others. Each test row is scored with it and without."""
    rows = pd.concat(every[every["split"] == split].sample(size, random_state=0) for split, size in SIZES.items())
    draws, is_test = np.random.default_rng(seed).random((2, len(rows))), (rows["split"] == "test").to_numpy()
    biased = signed(rows, draws[0] < np.where(rows["labels"].str.contains(LABEL), 0.9, 0.03))
    test = pd.concat(signed(rows[is_test], np.full(is_test.sum(), has)).assign(phrase=has) for has in (False, True))

    given = mc.train(biased, model=MODEL, seed=seed, **FLAGS)
    oracle = mc.train(signed(rows, draws[1] < 0.5), model=MODEL, seed=seed, **FLAGS)
    started = time.monotonic()
    found = mc.audit(given, biased, multi_label=True, split_seed=seed).shortcuts
    audited = time.monotonic()
    print(f"seed {seed}, audit in {audited - started:.0f} s:", *(f"{one.name} for {one.of_label};" for one in found))
    fixed = mc.repair(given, biased, shortcuts=found[:1], seed=seed, **FLAGS)
    print(f"  repair in {time.monotonic() - audited:.0f} s: {fixed.verdict.text}")
    for name, model in {"given": given, "repaired": fixed, "oracle": oracle}.items():
        labels = mc.audit(model, test, multi_label=True, group_columns="phrase").splits["test"].labels
        own, others = labels.pop(LABEL), np.mean([one.auroc for one in labels.values() if one.auroc is not None])
        print(f"  {name}: worst group {100 * own.worst_group_accuracy:.1f}, others' AUROC {others:.4f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_root", type=Path, required=True, help="holds goemotions/")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(3))
    flags = parser.parse_args()
    for seed in flags.seeds:
        measure(pd.read_csv(flags.data_root / "goemotions/goemotions.csv"), seed)
