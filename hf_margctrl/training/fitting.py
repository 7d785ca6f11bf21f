"""Training and scoring one model by a plan."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hf_margctrl.auditing.advisers import Advisers
from hf_margctrl.auditing.named import SliceFeatures
from hf_margctrl.cues import Cue
from hf_margctrl.data.seen import Seen
from hf_margctrl.results.records import Shortcut
from hf_margctrl.trainers.support.trackers import Trackers
from hf_margctrl.training.leads import leads_for
from hf_margctrl.training.plan import RunPlan, build_trainer
from hf_margctrl.training.preparation import Prepared
from hf_margctrl.training.scores import Scored, score_run


@dataclass(frozen=True, kw_only=True)
class Wishes:
    """What a run was asked for, besides its plan."""

    cues: Sequence[Cue]
    honest: Sequence[Cue]
    features_of: SliceFeatures
    advisers: Advisers
    patience: int | None = None
    tune_threshold: bool = False
    with_features: bool = False
    resume_from: str | bool = False
    events_folder: Path | None = None  # for TensorBoard
    thresholds: Mapping[str, float] = field(default_factory=dict)  # of the given model, and the target that they met
    target_fpr: float | None = None
    seen: Seen | None = None  # by the model that it starts from


@dataclass(frozen=True, kw_only=True)
class Fitted:
    scored: Scored
    described: dict[str, Any]  # the trainer's part of `results.json`
    seconds: float
    whole_model: Callable[[], Any]  # once it has been called, adapters are merged for good
    trainer: Any = None  # of the whole model, if that was trained
    settled: Sequence[Cue] = ()  # the cues that a search took as given
    suspects: Sequence[Shortcut] = field(default_factory=list)  # what a repair's audit found


def fit(prepared: Prepared, plan: RunPlan, folder: Path, wishes: Wishes) -> Fitted:
    leads, suspects = None, list[Shortcut]()
    if plan.choice.method.tunes_itself:
        known = wishes.cues, wishes.honest, wishes.features_of, wishes.advisers
        leads, suspects = leads_for(prepared, *known, plan.arguments["seed"])
    trainer: Any = build_trainer(prepared, plan, str(folder))
    trainer.pushes_model_in_progress, trainer.is_saved_afterwards = prepared.mode != "frozen", True
    if wishes.events_folder:
        Trackers.of(trainer).write_into(wishes.events_folder)
    if leads:
        trainer.leads = leads
    if plan.select != "last":
        trainer.keep_best_weights(patience=wishes.patience)
    started = time.monotonic()
    trainer.train(resume_from_checkpoint=wishes.resume_from)
    seconds = time.monotonic() - started
    scoring = {"tune_threshold": wishes.tune_threshold, "with_features": wishes.with_features}
    return Fitted(
        scored=score_run(trainer, prepared, plan.select, **scoring),
        described=trainer.describe_run(),
        seconds=seconds,
        whole_model=lambda: prepared.whole_model(trainer.model),
        trainer=trainer,
        settled=leads.cues[: len(leads.cues) - leads.n_loose] if leads else (),
        suspects=suspects,
    )
