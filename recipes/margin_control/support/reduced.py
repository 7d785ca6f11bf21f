"""The paper's tasks at a size for two cores, and sweeps on them."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import ttest_rel

from hf_margctrl.cli import main
from hf_margctrl.results.stored import read_results

sys.path.append(str(Path(__file__).parents[2] / "suite"))
import tasks

LOSSES = ("sd", "sigma-damp", "sigma-stitch", "marg-log")
N_COMMENTS, N_VALIDATION_COMMENTS, N_TEST_OF_A_GROUP = 1500, 600, 250
FLAGS = {
    "waterbirds": f"--model {tasks.DINO['model']} --speed fast --train_layers 1 --group_columns place",
    "civilcomments": f"--model {tasks.MINILM['model']} --max_length 64 --train_layers 2 --group_columns religion",
}


def waterbirds(root: Path) -> pd.DataFrame:
    """The official splits, but of the test rows only some that no preset was set on."""
    train, validation, test = tasks.waterbirds(root)
    test = test[test.pop("part") == "final"].groupby(["label", "place"]).head(N_TEST_OF_A_GROUP)
    splits = {"train": train, "validation": validation, "test": test}
    return pd.concat((rows.assign(split=name) for name, rows in splits.items()), ignore_index=True)


def civilcomments(root: Path) -> pd.DataFrame:
    """Training and validation rows as they come, and as many test rows of each group."""
    rows = pd.read_csv(root / "civilcomments/religion.csv").sample(frac=1, random_state=0)
    splits = np.repeat(["train", "validation"], [N_COMMENTS, N_VALIDATION_COMMENTS])
    test = rows[len(splits) :].groupby(["label", "religion"]).head(N_TEST_OF_A_GROUP)
    return pd.concat([rows[: len(splits)].assign(split=splits), test.assign(split="test")])


ROWS = {"waterbirds": waterbirds, "civilcomments": civilcomments}


def swept(folder: Path, rows: pd.DataFrame | None, flags: Sequence[Any]) -> dict[str, dict[str, Any]]:
    """Each method's winner under each rule. Finished runs are not repeated."""
    if rows is not None:
        folder.mkdir(parents=True, exist_ok=True)
        rows.to_parquet(folder / "rows.parquet", index=False)
        flags = ["--dataset", folder / "rows.parquet", *flags]
    if status := main(["sweep", "--tune_threshold", *map(str, flags), "--output_dir", str(folder)]):
        sys.exit(status)
    return {method["title"]: method["winners"] for method in read_results(folder)["methods"]}


def by_seed(winner: dict[str, Any], key: str = "tuned_worst_group_accuracy") -> np.ndarray:
    return np.array([100 * run["reported"][key] for run in winner["runs"]])


def mean_and_spread(scores: np.ndarray) -> str:
    return f"{scores.mean():.1f}" + (f"±{scores.std(ddof=1):.1f}" if len(scores) > 1 else "")


def gain_over_seeds(scores: np.ndarray, reference: np.ndarray) -> str:
    """With a 95% t interval. Two methods with one seed see the same batches."""
    low, high = ttest_rel(scores, reference).confidence_interval()
    return f"{np.mean(scores - reference):+.1f} ({low:+.1f} to {high:+.1f})"
