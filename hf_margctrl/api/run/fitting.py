"""Training and scoring one model by a plan."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hf_margctrl.api.run.cured_rows import trains_on_cured_rows, with_cures
from hf_margctrl.api.run.materials import materials_for
from hf_margctrl.api.run.options import RunOptions
from hf_margctrl.api.run.plan import RunPlan, build_trainer
from hf_margctrl.api.run.preparation import Prepared
from hf_margctrl.api.run.scores import Scored, score_run
from hf_margctrl.shortcuts.cues.base import Cue
from hf_margctrl.trainers.support.trackers import Trackers


@dataclass(frozen=True, kw_only=True)
class Fitted:
    scored: Scored
    described: dict[str, Any]  # the trainer's part of `results.json`
    seconds: float
    whole_model: Callable[[], Any]  # once it has been called, adapters are merged for good
    trainer: Any = None  # of the whole model, if that was trained
    cured: Sequence[Cue] = ()  # the cues that a search was given, or edited


def fit(prepared: Prepared, plan: RunPlan, folder: Path, options: RunOptions) -> Fitted:
    searches = plan.choice.method.tunes_itself
    if options.named and trains_on_cured_rows(plan.choice):
        plan = with_cures(prepared, plan, options)
    materials = materials_for(prepared, options) if searches else None
    trainer: Any = build_trainer(prepared, plan, str(folder))
    trainer.pushes_model_in_progress, trainer.is_saved_afterwards = prepared.mode != "frozen", True
    if options.events_folder:
        Trackers.of(trainer).write_into(options.events_folder)
    if materials:
        trainer.materials = materials
    if plan.select != "last":
        trainer.keep_best_weights(patience=options.patience)
    started = time.monotonic()
    trainer.train(resume_from_checkpoint=options.resume_from)
    seconds = time.monotonic() - started
    return Fitted(
        scored=score_run(trainer, prepared, plan.select, options),
        described=trainer.describe_run(),
        seconds=seconds,
        whole_model=lambda: prepared.whole_model(trainer.model),
        trainer=trainer,
        cured=(options.named or trainer.search.cure.edited) if searches else (),
    )
