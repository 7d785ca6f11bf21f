"""Training runs, together where they are linear heads, and scoring each under every selection rule."""

import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from accelerate.utils import release_memory

from hf_margctrl.api.run.plan import build_trainer
from hf_margctrl.api.run.preparation import Prepared
from hf_margctrl.cli.sweep.pruning import Pruning
from hf_margctrl.cli.sweep.scoring import Scorer, table_of
from hf_margctrl.cli.sweep.trials import Outcome, Record, Run
from hf_margctrl.errors import InputError, TrainingDiverged
from hf_margctrl.metrics.groups import SELECTION_METRICS
from hf_margctrl.trainers.base import GroupTrainer
from hf_margctrl.trainers.batched import Head, can_batch, has_plain_loop, is_linear_head, train_together

# A run that ends in one of these is recorded as failed, and the sweep goes on.
RUN_FAILURES = (TrainingDiverged, InputError)
MOST_HEADS_TOGETHER = 256


@dataclass
class _Attempt:
    run: Run
    trainer: Any = None
    error: Exception | None = None
    seconds: float = 0.0
    batched: bool = False
    pruning: Pruning | None = None
    # The rule whose weights `train()` has left in the model, with `after_training` done.
    finished_rule: str | None = None


@dataclass
class Runner:
    prepared: Prepared
    rules: Sequence[str]
    folder: Path  # for checkpoints and shared first stages
    patience: int | None = None
    tunes_threshold: bool = False
    _batches: dict[str, bool] = field(default_factory=dict)

    @property
    def reported_split(self) -> str:
        return "test" if "test" in self.prepared.raw_splits else "validation"

    def next_share(self, available: list[Run]) -> list[Run]:
        """What a worker takes on at once: many heads, or one run of any other kind."""
        return [run for run in available if self._may_batch(run)][:MOST_HEADS_TOGETHER] or available[:1]

    def train(self, runs: Sequence[Run], earlier_of: Callable[[Run], list[Record]]) -> Iterator[tuple[Run, Record]]:
        """`earlier_of` gives the records that a run is compared with for pruning."""
        waiting: dict[Head, _Attempt] = {}
        for run in runs:
            attempt, started = _Attempt(run), time.monotonic()
            try:
                attempt.trainer = self._build(run)
                if self._may_batch(run) and can_batch(attempt.trainer):
                    attempt.trainer.before_training(resuming=False)
                    waiting[Head(attempt.trainer)], attempt.batched = attempt, True
                else:
                    self._train_alone(attempt, earlier_of(run))
            except RUN_FAILURES as error:
                attempt.error = error
            attempt.seconds = time.monotonic() - started
            if not attempt.batched:
                yield from self._records([attempt])
        for cohort in train_together(list(waiting)):
            for head in cohort:
                waiting[head].error = head.error
                waiting[head].seconds += head.seconds
            yield from self._records([waiting[head] for head in cohort])

    def discard_checkpoints(self, run: Run) -> None:
        shutil.rmtree(self.folder / run.key, ignore_errors=True)

    def _may_batch(self, run: Run) -> bool:
        prepared, method = self.prepared, run.trial.plan.choice.method
        if method.name not in self._batches:
            linear = prepared.regime == "head" or is_linear_head(prepared.example_model, prepared.raw_splits["train"])
            self._batches[method.name] = linear and has_plain_loop(method.trainer_class())
        return prepared.fast_path and self._batches[method.name]

    def _build(self, run: Run) -> GroupTrainer:
        plan = run.plan
        if self.prepared.regime == "head":  # over in a moment: the sweep's own bar says enough
            plan = replace(plan, arguments=plan.arguments | {"disable_tqdm": True})
        elif self.prepared.device.type != "cpu" and not self._may_batch(run):
            release_memory()  # a finished trainer refers to itself, so its model would linger on the GPU
        trainer = build_trainer(self.prepared, plan, str(self.folder / run.key))
        trainer.stages_dir = self.folder / "stages"
        trainer.keep_best_weights(self.rules, self.patience)
        return trainer

    def _train_alone(self, attempt: _Attempt, earlier: Sequence[Record]) -> None:
        trainer = attempt.trainer
        # Where the head is refitted afterwards, the scores along the way say little about the result.
        if attempt.run.prunable and type(trainer).after_training is GroupTrainer.after_training:
            curves = {rule: [c for past in earlier if (c := past["rules"][rule].get("curve"))] for rule in self.rules}
            attempt.pruning = trainer.checkpointed["pruning"] = Pruning(trainer.checkpointed["best"], curves)
            trainer.add_callback(attempt.pruning)
        trainer.train(resume_from_checkpoint=True)
        attempt.finished_rule = self.rules[0]

    def _records(self, attempts: Sequence[_Attempt]) -> Iterator[tuple[Run, Record]]:
        splits, records = self.prepared.splits, {}
        scorer = Scorer(splits[self.reported_split], splits["validation"] if self.tunes_threshold else None)
        for attempt in attempts:
            started = time.monotonic()
            outcomes: dict[str, Outcome] = {}
            for rule in self.rules:
                try:
                    outcomes[rule] = self._outcome(attempt, rule)
                    if outcomes[rule]["state"] == "complete":
                        scorer.add(attempt.trainer, outcomes[rule], rule)
                except RUN_FAILURES as error:
                    outcomes[rule] = {"state": "failed", "error": str(error)}
            seconds = round(attempt.seconds + time.monotonic() - started, 3)
            records[attempt.run] = Record(seconds=seconds, batched=attempt.batched, rules=outcomes)
        scorer.finish()
        yield from records.items()

    def _outcome(self, attempt: _Attempt, rule: str) -> Outcome:
        """If it is complete, the trainer is left with the model that the rule picks."""
        trainer, pruning = attempt.trainer, attempt.pruning
        best: Any = trainer and trainer.checkpointed["best"]
        if pruning and rule in pruning.pruned:
            return {"state": "pruned", "validation": pruning.curves[rule][-1]}
        # A rule that had run out of patience is not hurt by what the training that another one wanted came to.
        if attempt.error and (best is None or rule in best.open_rules):
            raise attempt.error
        if rule != attempt.finished_rule:
            best.restore(trainer.model, rule)
            trainer.select = rule
            trainer.after_training()
        selected = best.best.get(rule, {"step": trainer.state.global_step, "value": None})
        score = getattr(trainer, "held_out_scores", {}).get(rule, selected["value"])
        if score is None:
            rows = self.prepared.splits["validation"]
            score = table_of(trainer, rows, trainer.logits(rows))[SELECTION_METRICS[rule]]
        outcome: Outcome = {"state": "complete", "validation": score, "step": selected["step"]}
        if pruning:
            outcome["curve"] = pruning.curves[rule]
        return outcome
