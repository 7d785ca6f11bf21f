"""What DFR and AFR share: a head that is fitted again after training, and an honest score for it."""

from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from accelerate.utils import broadcast

from hf_margctrl.data.batches import Rows
from hf_margctrl.errors import InputError
from hf_margctrl.losses.margin import class_logits
from hf_margctrl.metrics.folds import folds_of_units
from hf_margctrl.metrics.groups import Groups, selection_scores
from hf_margctrl.models.heads import bias_of, find_head, head_of, set_head
from hf_margctrl.models.linear.fitting import Objective
from hf_margctrl.trainers.base import GroupTrainer
from hf_margctrl.trainers.support.description import describe_grouping
from hf_margctrl.trainers.support.sampling import data_generator, shuffled_ranks


class RefitsHead(GroupTrainer):
    """`after_training` refits the head under the rule in `select`, and may be called again for another rule.

    Validation data shapes the head, so evaluating on it flatters. `held_out_scores` has, by rule, a score in which
    each half of the validation split is predicted by a head that the other half shaped.
    """

    rewrites_head = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.held_out_scores: dict[str, float] = {}
        self.refit_choices: dict[str, dict[str, float]] = {}
        super().__init__(*args, **kwargs)

    def check_data(self) -> None:
        super().check_data()
        if not find_head(self.model).weight.requires_grad:
            raise InputError(
                f"{self.method.title} fits the model's last layer, which is frozen or has an adapter. Train it whole: "
                "with PEFT, list it in modules_to_save."
            )

    def before_training(self, resuming: bool) -> None:
        super().before_training(resuming)
        self.held_out_scores, self.refit_choices = {}, {}
        if self.validation_rows is None or len(self.validation_rows) < 2:
            raise InputError(f"{self.method.title} needs labelled validation rows. Give the trainer an eval_dataset.")

    def describe_run(self) -> dict[str, Any]:
        described = super().describe_run()
        if self.select in self.held_out_scores:
            score = self.held_out_scores[self.select]
            described["selection"] |= {"rule": self.select, "split": "validation", "value": score}
            described["group_labels"]["selection"] = describe_grouping(self.refit_validation)
            described["method_details"] = self.refit_choices[self.select] | {"held_out_score": score}
        return described

    @property
    def refit_validation(self) -> Rows:
        """The validation rows, without their attributes unless the rule may see them."""
        rows = cast(Rows, self.validation_rows)
        return rows if self.select == "worst-group" else replace(rows, attributes=None)

    def validation_categories(self) -> np.ndarray:
        """Each validation row's group under the worst-group rule, and its class under the others."""
        rows = self.refit_validation
        return Groups.of(rows.known_labels, rows.attributes and rows.attributes.disjoint()).numbers

    def validation_halves(self) -> np.ndarray:
        """0 or 1 for each validation row, splitting every category evenly. A unit's rows stay together."""
        categories, units = self.validation_categories(), self.refit_validation.units
        if units is not None and len(np.unique(units)) > 1:
            return folds_of_units(categories, units, 2, data_generator(self.args))
        return (shuffled_ranks(categories, data_generator(self.args)) + categories) % 2

    def scores(self, predictions: np.ndarray, among: np.ndarray | None = None) -> np.ndarray:
        """The rule's score for each line of `predictions` (candidates, validation rows), perhaps only `among` some."""
        among = np.arange(predictions.shape[1]) if among is None else among
        rows = self.refit_validation.select(among)
        correct = predictions[:, among] == rows.known_labels
        return selection_scores(correct, rows.known_labels, rows.attributes)[self.select]

    def head_objective(
        self, features: torch.Tensor, labels: torch.Tensor, weights: torch.Tensor, **terms: Any
    ) -> Objective:
        """Of stacked heads, under `example_losses`, which gets as many logits as it does in training."""
        repeated, has_each_class = (
            labels.repeat(len(weights)),
            len(self.current_head()) == 2 or bool(self.method.extends),
        )

        def losses(logits: torch.Tensor, _: torch.Tensor) -> torch.Tensor:
            logits = logits.flatten(0, 1)
            return self.example_losses(class_logits(logits) if has_each_class else logits, repeated).view_as(weights)

        return Objective(losses, features, labels, weights, self.fits_bias, **terms)

    def features_of(self, rows: Rows) -> torch.Tensor:
        return torch.as_tensor(self.logits_and_features(rows)[1], device=self.args.device)

    @property
    def fits_bias(self) -> bool:
        bias = bias_of(self.model)
        return bias is not None and bias.requires_grad

    def current_head(self) -> torch.Tensor:
        """(logits, width + 1), with the bias last."""
        return head_of(self.model)

    def replace_head(self, head: torch.Tensor) -> None:
        if not head.isfinite().all():
            raise self.divergence("the refitted head is not finite")
        head = broadcast(head.to(self.args.device).contiguous())
        set_head(self.model, head[:, :-1], head[:, -1])
