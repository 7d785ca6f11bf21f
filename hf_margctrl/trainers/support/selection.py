"""Callbacks that follow a run's evaluations: its history, and its best weights."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import nn
from transformers import TrainerCallback

from hf_margctrl.metrics.groups import SELECTION_METRICS, group_name


def changing_tensors(model: nn.Module) -> dict[str, torch.Tensor]:
    """The part of a model's state that training can change: trained weights, and buffers."""
    frozen = {name for name, weight in model.named_parameters(remove_duplicate=False) if not weight.requires_grad}
    return {name: tensor for name, tensor in model.state_dict().items() if name not in frozen}


class History:
    """Each group's accuracy and loss at each evaluation during training, by metric prefix."""

    def __init__(self) -> None:
        self.curves: dict[str, dict[str, list[Any]]] = {}

    def add(self, prefix: str, step: int, epoch: float, table: Mapping[str, Any]) -> None:
        groups = [group for group in table["groups"] if group["n"]]
        curves = self.curves.setdefault(prefix, {"groups": [group_name(group) for group in groups]})
        point = {"step": step, "epoch": epoch} | {key: [group[key] for group in groups] for key in ("accuracy", "loss")}
        for key, value in point.items():
            curves.setdefault(key, []).append(value)

    def state_dict(self) -> dict[str, Any]:
        return self.curves

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.curves = state


class BestWeights(TrainerCallback):
    """Keeps in memory the weights that score best under each rule, and ends training on those of the first rule.

    Ties go to the later step, whose model has trained longer. A rule is closed after `patience` evaluations in which
    its score has not risen, and training stops once all are. So each picks what it would pick if it were alone.
    """

    def __init__(self, rules: Sequence[str], patience: int | None = None) -> None:
        self.rules, self.patience = rules, patience
        self.best: dict[str, dict[str, Any]] = {}
        self.evaluations_without_gain = dict.fromkeys(rules, 0)
        self._training = False

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._training = True
        if state.global_step == 0:
            self.best, self.evaluations_without_gain = {}, dict.fromkeys(self.rules, 0)

    def on_evaluate(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        keys = {rule: f"eval_{SELECTION_METRICS[rule]}" for rule in self.rules}
        if not self._training or keys[self.rules[0]] not in kwargs["metrics"]:
            return
        metrics = kwargs["metrics"]  # several labels are selected by the mean of their worst scores
        scores = {rule: metrics.get(key.replace("eval_", "eval_mean_"), metrics[key]) for rule, key in keys.items()}
        self.observe(state.global_step, scores, lambda: changing_tensors(kwargs["model"]))
        control.should_training_stop |= self.out_of_patience

    def observe(self, step: int, scores: Mapping[str, float], tensors: Callable[[], dict[str, torch.Tensor]]) -> None:
        weights = None
        for rule in self.open_rules:
            score, best_score = scores[rule], self.best.get(rule, {}).get("value", -1.0)
            self.evaluations_without_gain[rule] = 0 if score > best_score else self.evaluations_without_gain[rule] + 1
            if score >= best_score:
                weights = weights or {name: tensor.to("cpu", copy=True) for name, tensor in tensors().items()}
                self.best[rule] = {"step": step, "value": score, "weights": weights}

    @property
    def open_rules(self) -> list[str]:
        return [rule for rule in self.rules if not self.patience or self.evaluations_without_gain[rule] < self.patience]

    @property
    def out_of_patience(self) -> bool:
        return not self.open_rules

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._training = False
        self.restore(kwargs["model"], self.rules[0])

    def restore(self, model: nn.Module, rule: str) -> None:
        if rule in self.best:
            model.load_state_dict(self.best[rule]["weights"], strict=False)

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best, "evaluations_without_gain": self.evaluations_without_gain}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.best, self.evaluations_without_gain = state["best"], state["evaluations_without_gain"]
