"""Tries to make ReBias diverge in its ImageNet configuration, ResNet-18 against BagNet-18, with and without guards.

    python recipes/rebias/stability.py --data_dir waterbirds --output_dir runs/stability

A trial is KERNEL,name=value,... with ReBias's hyperparameters, TrainingArguments, and `feature_scale`, which
multiplies the features on their way into the kernel. Other flags go on to `hf-margctrl train`. The kernels:

    guarded      the product's
    held         the batch's median as a constant, with no floor
    published    a median that is constant for an epoch, with no floor; the biased model steps with the other's
    bf16, fp16   as held, with distances from uncentred products in that precision
"""

import json
import math
from pathlib import Path
from statistics import mean
from typing import Any

import torch
from runs import parser_for, prepare, write_table
from torch import Tensor

from hf_margctrl.api.run.plan import build_trainer, plan_run
from hf_margctrl.errors import TrainingDiverged
from hf_margctrl.files import write_json
from hf_margctrl.losses.hsic import squared_distances
from hf_margctrl.methods.choice import choose

DEFAULT_FLAGS = (
    "--dataset waterbirds --model resnet18-scratch --image_size 64 --per_device_train_batch_size 32 --max_steps 300 "
    "--logging_steps 10 --eval_strategy no --save_strategy no --lr_scheduler_type constant --disable_tqdm true"
)
TRIALS = """
guarded published held
guarded,hsic_weight=100,biased_hsic_weight=100 held,hsic_weight=100,biased_hsic_weight=100
published,hsic_weight=100,biased_hsic_weight=100
guarded,feature_scale=100 fp16,feature_scale=100 guarded,feature_scale=0.001 held,feature_scale=0.001
guarded,kernel_width=0.01 bf16,kernel_width=0.01 guarded,kernel_width=1
"""
PRECISIONS = {"bf16": torch.bfloat16, "fp16": torch.float16}


class Kernel:
    """Takes the place of `ReBiasTrainer.kernel`."""

    def __init__(self, trainer: Any, kind: str, feature_scale: float) -> None:
        self.trainer, self.guarded, self.kind, self.feature_scale = trainer, trainer.kernel, kind, feature_scale
        self.medians: dict[str, Tensor] = {}
        self.epochs: dict[str, int] = {}

    def __call__(self, features: Tensor, side: str) -> tuple[Tensor, Any]:
        features = features * self.feature_scale
        if self.kind == "guarded":
            return self.guarded(features, side)
        if self.kind in PRECISIONS:
            rows = features.to(PRECISIONS[self.kind])
            norms = rows.square().sum(dim=1)
            distances = (norms[:, None] + norms - 2 * rows @ rows.T).float()
        else:
            distances = squared_distances(features)
        width = self.trainer.method_config.kernel_width
        width = self.median(distances, side) if width == "median" else width
        return (-distances / (2 * width**2)).exp(), width

    def median(self, distances: Tensor, side: str) -> Tensor:
        epoch = int(self.trainer.state.epoch or 0)
        if self.kind != "published" or self.epochs.get(side) != epoch:
            self.medians[side], self.epochs[side] = distances.detach().median().sqrt(), epoch
        swapped = self.kind == "published" and side == "biased" and distances.requires_grad
        return self.medians["main" if swapped else side]


def run_trial(trial: str, prepared: Any, given: dict[str, Any], folder: Path) -> dict[str, Any]:
    kind, *assignments = trial.split(",")
    values = {name: json.loads(text) for name, _, text in (item.partition("=") for item in assignments)}
    feature_scale = values.pop("feature_scale", 1.0)
    trainer = build_trainer(
        prepared, plan_run(prepared, choose("rebias"), given | {"kernel_width": "median"} | values), str(folder)
    )
    trainer.kernel = Kernel(trainer, kind, feature_scale)
    outcome = "finite"
    try:
        trainer.train()
    except TrainingDiverged as error:
        outcome = str(error).partition(": ")[2].partition(". ")[0]
    return {"outcome": outcome, "training_log": trainer.describe_run()["training_log"]}


def summary(record: dict[str, Any]) -> list[str]:
    log = record["training_log"]

    def values(name: str) -> list[float]:
        return [math.inf if entry[name] is None else entry[name] for entry in log] or [math.nan]

    ends = [
        f"{values(name)[0]:.3g} to {mean(values(name)[-3:]):.3g}" for name in ("main_loss", "feature_scale", "hsic")
    ]
    return [record["outcome"], *ends, *(f"{max(values(name)):.3g}" for name in ("grad_norm", "biased_grad_norm"))]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--trials", nargs="+", default=TRIALS.split())
    options, flags = parser.parse_known_args()
    prepared, given = prepare([*DEFAULT_FLAGS.split(), *flags])
    records = {}
    for trial in options.trials:
        records[trial] = run_trial(trial, prepared, given, options.output_dir)
        write_json(options.output_dir / "trials.json", records)
    write_table(
        options.output_dir / "table.md",
        ["trial", "outcome", "loss", "feature scale", "HSIC", "largest gradient", "largest biased gradient"],
        ([trial, *summary(record)] for trial, record in records.items()),
    )


if __name__ == "__main__":
    main()
