"""Stopping runs that have fallen behind. Each selection rule is judged on its own scores alone."""

from collections.abc import Mapping, Sequence
from typing import Any

import optuna
from transformers import TrainerCallback

from hf_margctrl.trainers.support.selection import BestWeights

FINISHED_RUNS_NEEDED = 3
SHARE_OF_TRAINING_SPARED = 0.25


class Pruning(TrainerCallback):
    """Add it after `best`. `earlier` has, for each rule, the curves of the method's runs that were not cut short.

    Training goes on while any rule wants it to, but a rule that has pruned the run never selects it.
    """

    def __init__(self, best: BestWeights, earlier: Mapping[str, Sequence[list[float]]]) -> None:
        self.best = best
        self.curves: dict[str, list[float]] = {rule: [] for rule in best.rules}
        self.pruned: list[str] = []
        self._judges = {rule: _judge(earlier[rule]) for rule in best.rules}
        self._training = False

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._training = True

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._training = False

    def on_evaluate(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if not (self._training and self.best.best):
            return
        may_prune = SHARE_OF_TRAINING_SPARED * state.max_steps <= state.global_step < state.max_steps
        for rule in set(self.best.open_rules) - set(self.pruned):
            curve, judge = self.curves[rule], self._judges[rule]
            curve.append(self.best.best[rule]["value"])
            judge.report(curve[-1], len(curve) - 1)
            if may_prune and judge.should_prune():
                self.pruned.append(rule)
        control.should_training_stop |= set(self.best.open_rules) <= set(self.pruned)

    def state_dict(self) -> dict[str, Any]:
        return {"curves": self.curves, "pruned": self.pruned}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.curves, self.pruned = state["curves"], state["pruned"]


def _judge(curves: Sequence[list[float]]) -> Any:
    """A trial in a study of its own, because Optuna prunes only where there is one objective."""
    study = optuna.create_study(direction="maximize", pruner=optuna.pruners.MedianPruner(FINISHED_RUNS_NEEDED))
    for curve in curves:
        study.add_trial(optuna.trial.create_trial(value=curve[-1], intermediate_values=dict(enumerate(curve))))
    return study.ask()
