"""Margin control against ERM, JTT and CnC with the top blocks trained, under both of the paper's selection rules.

    python recipes/fine_tuning/margins.py waterbirds --data_root DATA --output_dir runs/margins

Each task is reduced to fit two cores. Other flags go to `hf-margctrl sweep`, and workers may share the folder.

The text tasks train MiniLM's top two blocks from a fitted head, on 64 tokens, with 1,500 training rows, 800 validation
rows and up to 250 test rows a group. The attribute is religion in CivilComments, and word overlap in MultiNLI.
Waterbirds trains DINOv2-small's top block, and selects on the official validation split.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from hf_margctrl.cli import main

sys.path.append(str(Path(__file__).parents[1] / "suite"))
import tasks

N_TRAIN, N_VALIDATION, N_TEST_OF_A_GROUP = 1500, 800, 250
LOSSES = "--loss erm sd sigma-damp sigma-stitch marg-log"
TEXT = f"{LOSSES} jtt cnc --model {tasks.MINILM['model']} --train_layers 2 --max_length 64 --trials 2 --seeds 0 1"


def waterbirds(root: Path) -> pd.DataFrame:
    """The official splits, but of the test rows only those that no preset was set on."""
    train, validation, test = tasks.waterbirds(root)
    splits = {"train": train, "validation": validation, "test": test[test.pop("part") == "final"]}
    return pd.concat(rows.assign(split=name) for name, rows in splits.items())


def sampled(rows: pd.DataFrame, attribute: str) -> pd.DataFrame:
    """Training and validation rows as they come, and as many test rows of each group."""
    rows = rows.sample(frac=1, random_state=0)
    seen, rest = rows[: N_TRAIN + N_VALIDATION], rows[N_TRAIN + N_VALIDATION :]
    test = rest.groupby(["label", attribute]).head(N_TEST_OF_A_GROUP).assign(split="test")
    return pd.concat([seen.assign(split=np.repeat(["train", "validation"], [N_TRAIN, N_VALIDATION])), test])


def civilcomments(root: Path) -> pd.DataFrame:
    return sampled(pd.read_csv(root / "civilcomments/religion.csv"), "religion")


def multinli(root: Path) -> pd.DataFrame:
    return sampled(pd.read_csv(root / "mnli_overlap/mnli_overlap.csv").drop(columns="negation"), "overlap")


TASKS = {
    waterbirds: f"{LOSSES} --model {tasks.DINO['model']} --train_layers 1 --trials 1 --group_columns place",
    civilcomments: f"{TEXT} --group_columns religion",
    multinli: f"{TEXT} --group_columns overlap",
}

if __name__ == "__main__":
    by_name = {make.__name__: make for make in TASKS}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=by_name)
    parser.add_argument("--data_root", type=Path, required=True)
    parser.add_argument("--output_dir", type=Path, required=True)
    given, others = parser.parse_known_args()
    folder, make = given.output_dir / given.task, by_name[given.task]
    folder.mkdir(parents=True, exist_ok=True)
    make(given.data_root).to_csv(table := folder / f"{given.task}.csv", index=False)
    flags = ["--dataset", str(table), "--output_dir", str(folder), "--fit_head", "true", *TASKS[make].split()]
    raise SystemExit(main(["sweep", *flags, *others]))
