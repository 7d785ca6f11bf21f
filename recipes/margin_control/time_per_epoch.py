"""The seconds that one training epoch takes with each method, and those of any first stage.

The methods take turns, and each one's fastest epoch counts, without evaluation. JTT's and CnC's epochs are as long as
ERM's here, unlike in the paper, so the first stage is their extra cost.
"""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from support.flags import positive_integer
from support.output import finish, legend_below, panels
from support.real_data import parser_for, prepare, run_as_script, setting_title, throwaway_trainer
from transformers import TrainerCallback

from hf_margctrl.api.run.preparation import Prepared
from hf_margctrl.cli import parse_settings
from hf_margctrl.methods.choice import Choice
from hf_margctrl.trainers.methods.stages import TwoStageTrainer


class EpochClock(TrainerCallback):
    """CPU time leaves out waiting for a busy machine, but also the work of a GPU and of loader processes."""

    def __init__(self) -> None:
        self.epochs: list[np.ndarray] = []

    def on_epoch_begin(self, *args: Any, **kwargs: Any) -> None:
        self.started = self.now()

    def on_epoch_end(self, *args: Any, **kwargs: Any) -> None:
        self.epochs.append(self.now() - self.started)

    @staticmethod
    def now() -> np.ndarray:
        if torch.accelerator.is_available():
            torch.accelerator.synchronize()
        return np.array([time.perf_counter(), time.process_time()])


def measure(prepared: Prepared, given: dict[str, Any], choice: Choice) -> dict[str, Any]:
    clock = EpochClock()
    with throwaway_trainer(prepared, choice, given | {"eval_strategy": "no"}) as trainer:
        trainer.add_callback(clock)
        trainer.train()
        first_stage = float(trainer.first_stage["seconds"]) if isinstance(trainer, TwoStageTrainer) else 0.0
    # Slower epochs also paid for warming caches, for compiling, or for another program's work.
    seconds, cpu_seconds = np.min(clock.epochs, axis=0)
    return {"method": choice.title, "epoch": seconds, "epoch_cpu": cpu_seconds, "first_stage": first_stage}


def draw(seconds: pd.DataFrame, title: str) -> Figure:
    figure, grid = panels(1, 1, (8, 1.4 + 0.35 * len(seconds)))
    axes = grid[0, 0]
    axes.barh(seconds.method, seconds.epoch, label="the fastest epoch")
    axes.barh(seconds.method, seconds.first_stage, left=seconds.epoch, color="0.75", label="first stage, once a run")
    axes.set_xlabel("seconds")
    axes.invert_yaxis()
    figure.suptitle(title)
    legend_below(figure, columns=2)
    return figure


def main(argv: Sequence[str] | None = None) -> None:
    parser = parser_for(__doc__, "waterbirds.yaml", "--loss and the data, model and training flags of the sweep")
    parser.add_argument("--rounds", type=positive_integer, default=3, help="how often the methods take turns")
    flags, others = parser.parse_known_args(argv)
    settings = parse_settings("sweep", ["--config", flags.config, "--num_train_epochs", "4", *others])
    prepared, given = prepare(settings)
    rounds = pd.DataFrame(measure(prepared, given, choice) for choice in settings.choices * flags.rounds)
    seconds = rounds.groupby("method", sort=False, as_index=False).min()
    figure = draw(seconds, f"{setting_title(prepared.describe())}, {prepared.device.type}")
    finish(Path(settings.output_dir).expanduser() / "time_per_epoch", figure, rounds, seconds.set_index("method"))


if __name__ == "__main__":
    run_as_script(main)
