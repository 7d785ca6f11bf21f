"""The part of a trainer that makes `Trainer.hyperparameter_search` know methods and selection rules."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from transformers import Trainer, set_seed

from hf_margctrl.errors import InputError, TrainingDiverged
from hf_margctrl.losses.configured import ConfiguredLoss


class TrialSetup:
    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer
        self._space: Callable[[Any], Mapping[str, Any]] | None = None

    def search(
        self, stock_search: Callable[..., Any], space: Any, objective: Any, direction: Any, backend: Any, **options: Any
    ) -> Any:
        trainer = self.trainer
        if objective is None and direction not in (None, "maximize"):
            raise InputError(
                f"The default objective is {trainer.select} accuracy, which is maximised. Leave out direction, or "
                "give a compute_objective."
            )
        if backend in (None, "optuna"):
            backend, options = "optuna", {"catch": (TrainingDiverged,)} | options
        options |= {"direction": direction or ("minimize" if objective else "maximize"), "backend": backend}
        self._space, configured = space, (trainer.method_config, trainer.margin_loss)
        try:
            return stock_search(space and self._searched_arguments, objective or self._selection_score, **options)
        finally:
            self._space, (trainer.method_config, trainer.margin_loss) = None, configured
            if trainer.model is None:  # `Trainer` drops the last trial's
                self._renew_model(None)

    def begin(self, trial: Any) -> None:
        """`Trainer` sets a trial up inside `train`, which is too late for a method's `before_training`."""
        trainer = self.trainer
        trainer.apply_trial_arguments(trial)
        values = trial if isinstance(trial, Mapping) else self._space(trial) if self._space else {}
        trainer.method_config = _with_values(trainer.method_config, values)
        vars(trainer).update({name: values[name] for name in trainer.method.keywords if name in values})
        trainer.margin_loss = ConfiguredLoss(_with_values(trainer.margin_loss.config, values), trainer.class_names)
        self._renew_model(trial)
        trainer.check_data()

    def end(self) -> None:
        """The last evaluation was not of the model that is kept, if that was loaded or refitted afterwards."""
        if self.trainer.compute_objective == self._selection_score:
            # None makes the search evaluate once more.
            self.trainer.objective = getattr(self.trainer, "held_out_scores", {}).get(self.trainer.select)

    def _renew_model(self, trial: Any) -> None:
        set_seed(self.trainer.args.seed)
        self.trainer.model = self.trainer.model_wrapped = self.trainer.call_model_init(trial)
        self.trainer.optimizer = self.trainer.lr_scheduler = None

    def _searched_arguments(self, trial: Any) -> dict[str, Any]:
        assert self._space is not None
        ours = vars(self.trainer.method_config) | vars(self.trainer.margin_loss.config)
        return {name: value for name, value in self._space(trial).items() if name not in ours}

    def _selection_score(self, metrics: Mapping[str, float]) -> float:
        return metrics[self.trainer.selection_metric]


def _with_values(config: Any, values: Mapping[str, Any]) -> Any:
    return dataclasses.replace(config, **{name: value for name, value in values.items() if name in vars(config)})
