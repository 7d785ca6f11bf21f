"""A finished training run's folder, made without training."""

from pathlib import Path

import numpy as np

from hf_margctrl.metrics.attributes import Attributes
from hf_margctrl.metrics.groups import group_table
from hf_margctrl.report.hub.cards import write_card
from hf_margctrl.results.stored import write_results


def run_results(label_names=("crow", "duck"), place="land", **changes) -> dict:
    """Seven of eight rows are right. The worst group is the second class at `place`, with one of two."""
    table = group_table(
        labels=np.repeat([0, 1], 4),
        predictions=np.array([0, 0, 0, 0, 1, 1, 1, 0]),
        label_names=label_names,
        attributes=Attributes.from_columns({"place": ["water", "water", place, place] * 2}),
    )
    dataset = {
        "name": "birds",
        "hub_id": "someone/birds",
        "kind": "image",
        "made_splits": [],
        "label_names": list(label_names),
    }
    return {
        "kind": "train",
        "method": "sd",
        "loss": "sd",
        "method_title": "Spectral decoupling",
        "hyperparameters": {"penalty": 0.25},
        "command": "hf-margctrl train --loss sd",
        "model": {
            "name": "timm/net",
            "hub_id": "timm/net",
            "mode": "full",
            "is_stock": True,
            "pipeline_tag": "image-classification",
        },
        "dataset": dataset | {"group_columns": ["place"], "group_mode": "intersection"},
        "group_labels": {"training": None, "selection": "place on the validation split"},
        "selection": {"rule": "worst-group", "split": "validation", "step": 38, "value": 0.5},
        "files": ["config.json", "model.safetensors", "curves.png", "predictions.parquet", "training_args.bin"],
        "splits": {"test": table},
    } | changes


def finished_run(folder: Path, **changes) -> Path:
    results = write_results(folder, run_results(**changes))
    write_card(folder, results)
    for name in results["files"]:
        (folder / name).write_text(f"content of {name}")
    return folder
