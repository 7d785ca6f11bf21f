"""One run of each of the suite's methods. A finished run is read from its file, and not repeated."""

import json
import resource
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from datasets import Dataset, DatasetDict
from tasks import Task

import hf_margctrl as mc

N_MARKED = 40
ORACLES = ("true-groups", "group-dro", "randomised")
METHODS = ("auto", "named", "marked", *ORACLES)


def inputs_of(rows: pd.DataFrame) -> list[str]:
    return [column for column in rows if column in ("image", "title", "text", "inputs") or column.startswith("x_")]


def training_rows(task: Task, method: str, seed: int) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Only what the method may know: the truth goes to the oracles, and on a few random rows to `marked`."""
    seen = (task.randomised if method == "randomised" else task.seen).reset_index(drop=True)
    rows, truth = seen[[*inputs_of(seen), "label"]], seen[task.attributes]
    if method == "true-groups":  # fitted as `auto` is, on the same rows
        return rows.join(truth.add_prefix("true_")), {"shortcuts": [f"column:true_{column}" for column in truth]}
    if method == "randomised":
        return rows, {"loss": "auto", "shortcuts": []}
    if method == "group-dro":
        return rows.assign(group=truth.agg(" ".join, axis=1)), {"loss": method, "select": "worst-group"}
    if method == "marked":
        marks = truth.sample(N_MARKED, random_state=seed).add_prefix("marked_")
        return rows.join(marks).fillna(""), {"shortcuts": [f"column:{column}" for column in marks]}
    return rows, {"shortcuts": task.named} if method == "named" else {"loss": "auto"}


def run(task: Task, method: str, seed: int, part: str, shows_groups: bool) -> dict[str, Any]:
    rows, flags = training_rows(task, method, seed)
    test = task.test[task.test["part"] == part]
    groups = test[task.scored_by or task.attributes].agg(" ".join, axis=1)
    scored = test[[*inputs_of(test), "label"]].assign(**({"group": groups} if shows_groups else {}))
    is_validation = np.random.default_rng(seed).permutation(len(rows)) < len(rows) // 5
    splits = {"train": rows[~is_validation], "validation": rows[is_validation], "test": scored}
    data = DatasetDict({name: Dataset.from_pandas(own, preserve_index=False) for name, own in splits.items()})
    flags |= {"discover": False, "heat_maps": False} | ({"group_columns": ["group"]} if shows_groups else {})
    started = time.monotonic()
    result = mc.train(data, seed=seed, disable_tqdm=True, **task.flags, **flags)
    ours, verdict = result.splits["test"], result.verdict
    record = {
        "worst": ours.worst_accuracy,
        "accuracy": ours.accuracy,
        "seconds": time.monotonic() - started,
        "gigabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6,
    }
    if verdict:
        record |= {"erm_worst": verdict.erm.worst_accuracy, "erm_accuracy": verdict.erm.accuracy}
        record |= {"outcome": verdict.outcome, "text": verdict.text, "chosen": result.record["auto"]["chosen"]}
        record |= {key: [one["name"] for one in verdict.get(key, [])] for key in ("trained_out", "suspects")}
    return record


def stored_or_run(path: Path, *arguments: Any) -> dict[str, Any]:
    if not path.exists():
        path.write_text(json.dumps(run(*arguments), indent=1), encoding="utf-8")
    return json.loads(path.read_bytes())
