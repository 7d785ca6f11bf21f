"""Sending group scores, the verdict and the report to the trackers that `report_to` names."""

import copy
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.integrations import get_reporting_integration_callbacks

from hf_margctrl.errors import InputError
from hf_margctrl.metrics.groups import AVERAGES, group_name
from hf_margctrl.metrics.measures import MEASURES
from hf_margctrl.report.hub.cards import as_markdown
from hf_margctrl.report.hub.summary import render_summary
from hf_margctrl.results.records import Results, SplitScores, Verdict

MOST_GROUPS = 50


def new_trackers(report_to: Sequence[str] | str | None) -> list[Any]:
    names = report_to[0] if report_to in (["none"], ["all"]) else report_to
    try:
        return [tracker() for tracker in get_reporting_integration_callbacks(names)]
    except (ValueError, RuntimeError, ImportError) as error:
        raise InputError(f"Cannot use --report_to: {error}") from error


def is_tracker(callback: Any) -> bool:
    return any(kind.__module__.startswith("transformers.integrations.") for kind in type(callback).__mro__)


@dataclass(frozen=True)
class Trackers:
    callbacks: list[Any]
    args: Any
    state: Any

    @classmethod
    def of(cls, trainer: Any) -> "Trackers":
        return cls(list(filter(is_tracker, trainer.callback_handler.callbacks)), trainer.args, trainer.state)

    def write_into(self, folder: Path) -> None:
        """For TensorBoard, unless its environment variable names a place."""
        for callback in self.callbacks:
            if getattr(callback, "logging_dir", "") is None:
                callback.logging_dir = str(folder)

    def begin(self, model: Any = None) -> None:
        for callback in self.callbacks:
            callback.on_train_begin(self.args, self.state, TrainerControl(), model=model)

    def log(self, values: Mapping[str, Any], step: int | None = None) -> None:
        state = copy.copy(self.state)
        state.global_step = state.global_step if step is None else step
        logs = {_tag(key): value for key, value in values.items()}
        for callback in self.callbacks:
            callback.on_log(self.args, state, TrainerControl(), logs=dict(logs))

    def log_verdict(self, verdict: Verdict) -> None:
        gains = {
            "worst_group_gain": verdict.difference and verdict.difference.value,
            "accuracy_change": verdict.accuracy_change,
        }
        figures = {f"test_verdict/{key}": gain for key, gain in gains.items() if gain is not None}
        self.log({"test_verdict": as_markdown(verdict.text)} | figures)

    def send(self, results: Results) -> None:
        """The last of a run."""
        values: dict[str, Any] = {"test_report": render_summary(results)}
        for name, scores in results.splits.items():
            prefix = "eval_final/" if name == "validation" else "test_" if name in ("test", "all") else f"test_{name}/"
            values |= {prefix + key: value for key, value in _figures(scores) if value is not None}
        self.log(values)
        if results.verdict and results.verdict.of_label:  # any other has been logged by its trainer
            self.log_verdict(results.verdict)
        for writer in filter(None, (getattr(callback, "tb_writer", None) for callback in self.callbacks)):
            writer.close()


def send_to_trackers(report_to: Sequence[str] | str, results: Results, folder: Path) -> None:
    """For a run that had no trainer. TensorBoard's events go into `folder`."""
    trackers = Trackers(new_trackers(report_to), TrainingArguments(str(folder), report_to="none"), TrainerState())
    trackers.write_into(folder)
    trackers.begin()
    trackers.send(results)


class PassesLogsOn(TrainerCallback):
    """From one trial of a search to the trainer that runs it, under the trial's name."""

    def __init__(self, owner: Any, name: str) -> None:
        self.owner, self.name = owner, name

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **kwargs: Any) -> None:
        self.owner.state.log_history.append({**logs, "step": state.global_step, "trial": self.name})
        named = {
            re.sub("^(eval_)?", lambda found: f"{found[0]}{self.name}/", key): value for key, value in logs.items()
        }
        Trackers.of(self.owner).log(named, state.global_step)


def is_tracked(trainer: Any) -> bool:
    callbacks = trainer.callback_handler.callbacks
    return any(
        is_tracker(callback) or (isinstance(callback, PassesLogsOn) and is_tracked(callback.owner))
        for callback in callbacks
    )


def group_accuracies(table: Mapping[str, Any]) -> dict[str, float]:
    """Of the largest groups, which are the same at every evaluation."""
    groups = sorted((group for group in table["groups"] if group["n"]), key=lambda group: -group["n"])
    return {_tag(f"group_accuracy/{group_name(group)}"): group["accuracy"] for group in groups[:MOST_GROUPS]}


def _tag(name: str) -> str:
    """MLflow takes no other characters."""
    return re.sub(r"[^\w./ -]+", "_", name.replace(", ", " "))


def _figures(scores: SplitScores) -> Iterator[tuple[str, float | None]]:
    yield from ((key, scores.get(key)) for key in (*AVERAGES, "auroc"))
    yield from ((f"group_accuracy/{group.name}", group.accuracy) for group in scores.groups.worst_first()[:MOST_GROUPS])
    for label, of_label in (scores.labels or {"": scores}).items():
        for row in [of_label.rates.overall, *of_label.rates.groups[:MOST_GROUPS]] if of_label.rates else []:
            name = "/".join(filter(None, [label, row.name]))
            yield from ((f"by_group/{key}/{name}", row[key].value) for key in MEASURES if row[key])
        for key, gap in of_label.rates.gaps.items() if of_label.rates else ():
            yield "/".join(filter(None, [key, label])), gap.value if gap else None
