"""The part of every trainer that makes `Trainer.hyperparameter_search` know methods and selection rules."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from transformers import set_seed

from hf_margctrl.errors import InputError, TrainingDiverged
from hf_margctrl.losses.configured import ConfiguredLoss
from hf_margctrl.metrics.groups import SELECTION_METRICS
from hf_margctrl.trainers.support.evaluation import ScoresGroups


class SearchesHyperparameters(ScoresGroups):
    method_config: Any
    margin_loss: ConfiguredLoss
    select: str
    _whole_space: Callable[[Any], Mapping[str, Any]] | None = None

    def hyperparameter_search(
        self,
        hp_space: Callable[[Any], Mapping[str, Any]] | None = None,
        compute_objective: Callable[[dict[str, float]], float] | None = None,
        n_trials: int = 20,
        direction: str | list[str] | None = None,
        backend: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        """As in `Trainer`, but `hp_space` may also name the fields of `method_config` and `loss_config`.

        Without `compute_objective`, the search maximises the `select` score of the model that each trial ends with.
        A trial that diverges is recorded as failed, and the search goes on.
        """
        if compute_objective is None and direction not in (None, "maximize"):
            raise InputError(
                f"The default objective is {self.select} accuracy, which is maximised. Leave out direction, or give "
                "a compute_objective."
            )
        if backend in (None, "optuna"):
            backend, kwargs = "optuna", {"catch": (TrainingDiverged,)} | kwargs
        direction = direction or ("minimize" if compute_objective else "maximize")
        self._whole_space, configured = hp_space, (self.method_config, self.margin_loss)
        try:
            space, objective = hp_space and self._searched_arguments, compute_objective or self._selection_score
            return super().hyperparameter_search(space, objective, n_trials, direction, backend, *args, **kwargs)
        finally:
            self._whole_space, (self.method_config, self.margin_loss) = None, configured
            if self.model is None:  # `Trainer` drops the last trial's
                self._renew_model(None)

    def begin_trial(self, trial: Any) -> None:
        """`Trainer` sets a trial up inside `train`, which is too late for a method's `before_training`."""
        self.apply_trial_arguments(trial)
        values = trial if isinstance(trial, Mapping) else self._whole_space(trial) if self._whole_space else {}
        self.method_config = _with_values(self.method_config, values)
        self.margin_loss = ConfiguredLoss(_with_values(self.margin_loss.config, values), self.class_names)
        self._renew_model(trial)
        self.check_data()

    def end_trial(self) -> None:
        """The last evaluation was not of the model that is kept, if that was loaded or refitted afterwards."""
        if self.compute_objective == self._selection_score:
            # None makes the search evaluate once more.
            self.objective = getattr(self, "held_out_scores", {}).get(self.select)

    def _renew_model(self, trial: Any) -> None:
        set_seed(self.args.seed)
        self.model = self.model_wrapped = self.call_model_init(trial)
        self.optimizer = self.lr_scheduler = None

    def _searched_arguments(self, trial: Any) -> dict[str, Any]:
        assert self._whole_space is not None
        ours = vars(self.method_config) | vars(self.margin_loss.config)
        return {name: value for name, value in self._whole_space(trial).items() if name not in ours}

    def _selection_score(self, metrics: Mapping[str, float]) -> float:
        first = f"{next(iter(self.eval_dataset))}_" if isinstance(self.eval_dataset, dict) else ""
        return metrics[f"eval_{first}{SELECTION_METRICS[self.select]}"]


def _with_values(config: Any, values: Mapping[str, Any]) -> Any:
    return dataclasses.replace(config, **{name: value for name, value in values.items() if name in vars(config)})
