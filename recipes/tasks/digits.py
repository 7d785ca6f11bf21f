"""Spoken digits whose speaker gives the class away in 95% of the rows: is a digit under five, or not?

    python recipes/tasks/digits.py --data_root DATA

It trains on 789 clips of the Free Spoken Digit Dataset, and reports the worst of 12 test groups of 50 clips.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import hf_margctrl as mc

SHARE_USUAL, TAKES_TESTED = 0.95, 10


def rows_of(root: Path, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Three speakers, drawn by the seed, mostly say low digits. In the test rows everyone says everything."""
    paths, generator = sorted((root.resolve() / "fsdd").rglob("*.wav")), np.random.default_rng(seed)
    rows = pd.DataFrame(
        [(str(path), *path.stem.split("_")) for path in paths], columns=["audio", "digit", "speaker", "take"]
    )
    rows["label"] = np.where(rows.pop("digit").astype(int) < 5, "low", "high")
    is_test = rows.pop("take").astype(int) < TAKES_TESTED
    is_usual = rows["speaker"].isin(generator.permutation(rows["speaker"].unique())[:3]) == (rows["label"] == "low")
    usual = rows[is_usual & ~is_test]
    others = rows[~is_usual & ~is_test].sample(round(len(usual) * (1 / SHARE_USUAL - 1)), random_state=generator)
    return pd.concat([usual, others]), rows[is_test]


def measure(root: Path, model: str, seed: int) -> dict[str, float]:
    seen, test = rows_of(root, seed)
    flags = {"model": model, "freeze_backbone": True, "max_length": 3, "validation_from_train": 0.2, "seed": seed}

    def run(seen: pd.DataFrame, **more: object) -> mc.TrainResult:
        known = {"train": seen, "test": test}
        return mc.train(known, group_columns="group", discover=False, disable_tqdm=True, **flags, **more)

    test = test.assign(group=test["speaker"])
    named, alone = run(seen, shortcuts="column:speaker"), run(seen.drop(columns="speaker"), loss="auto")
    oracles = [run(seen.assign(group=seen["speaker"]), loss=loss) for loss in ("logit-adjustment", "group-dro")]
    print(f"seed {seed}, auto alone: {alone.verdict.outcome}; {[one.name for one in alone.verdict.trained_out]}")
    runs = {"auto": alone, "named": named, "logit adjustment": oracles[0], "GroupDRO": oracles[1]}
    return {"ERM": alone.verdict.erm.worst_accuracy} | {
        name: own.splits["test"].worst_accuracy for name, own in runs.items()
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_root", type=Path, required=True, help="holds fsdd/")
    parser.add_argument("--model", default="openai/whisper-base")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(3))
    given = parser.parse_args()
    scores = 100 * pd.DataFrame([measure(given.data_root, given.model, seed) for seed in given.seeds])
    print(pd.concat([scores, scores.agg(["mean", "std"])]).round(1))
