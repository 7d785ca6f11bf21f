"""Automatic feature reweighting: the last layer is moved towards held-out rows that it predicts poorly."""

from itertools import product, repeat

import numpy as np
import torch

from hf_margctrl.errors import InputError
from hf_margctrl.losses.margin import margins_of
from hf_margctrl.metrics.folds import usual_categories
from hf_margctrl.models.linear.fitting import GradientSteps, fit
from hf_margctrl.models.linear.stacked import head_logits, predicted_classes
from hf_margctrl.trainers.base import GroupTrainer
from hf_margctrl.trainers.methods.last_layer import RefitsHead
from hf_margctrl.trainers.support.sampling import SamplingPlan, data_generator, shuffled_ranks

# They span the paper's grids for Waterbirds and CelebA.
FOCUSES = (1.0, 2.0, 4.0, 8.0, 16.0)
HEAD_PENALTIES = (0.0, 0.1, 0.3)
SCORED_STEPS = 20


def refit_weights(logits: torch.Tensor, labels: torch.Tensor, focus: float) -> torch.Tensor:
    """exp(-focus * the true class's probability) / the class's size, scaled to sum to 1."""
    return (-focus * margins_of(logits, labels).sigmoid() - labels.bincount()[labels].log()).softmax(dim=0)


class AFRTrainer(RefitsHead):
    """Trains on most rows, then moves the head towards the rest of them that it predicts worst. See `AFRConfig`."""

    method_name = "afr"
    compute_loss = GroupTrainer.compute_loss  # the plain loss: only the rows and the refit differ
    _before_and_after: tuple[torch.Tensor, torch.Tensor] | None = None

    def check_data(self) -> None:
        super().check_data()
        if self.train_dataset is not None and not self.kept_for_refit().any():
            raise InputError(
                f"AFR keeps {self.method_config.refit_share:.0%} of each class's training rows for its refit, which "
                "here is none. Raise the hyperparameter refit_share, or add rows."
            )

    def kept_for_refit(self) -> np.ndarray:
        """Whether each training row is withheld from training. Every class keeps at least one row in training."""
        labels, units = self.train_rows.known_labels, self.train_rows.units
        labels, numbers = (labels, slice(None)) if units is None else usual_categories(labels, units)
        sizes = np.bincount(labels)
        kept = np.minimum(np.round(self.method_config.refit_share * sizes), sizes - 1)
        return (shuffled_ranks(labels, data_generator(self.args)) < kept[labels])[numbers]

    def sampling_plan(self) -> SamplingPlan:
        return SamplingPlan(np.flatnonzero(~self.kept_for_refit()))

    def after_training(self) -> None:
        super().after_training()
        start = self.current_head()
        if self._before_and_after and torch.equal(start, self._before_and_after[1]):
            start = self._before_and_after[0]  # no other weights were restored since the last refit
        choices, heads, predictions = self._candidates(start)
        halves, cross_fitted = self.validation_halves(), np.empty_like(predictions[:1])
        for half in (0, 1):
            best = self.scores(predictions, np.flatnonzero(halves != half)).argmax()
            cross_fitted[0, halves == half] = predictions[best, halves == half]
        self.held_out_scores[self.select] = float(self.scores(cross_fitted)[0])
        best = self.scores(predictions).argmax()
        self.refit_choices[self.select] = choices[best]
        self.replace_head(heads[best])
        self._before_and_after = start, self.current_head()

    def _candidates(self, start: torch.Tensor) -> tuple[list[dict[str, float]], list[torch.Tensor], np.ndarray]:
        """The heads along the way of every setting, with their validation predictions."""
        config, rows = self.method_config, self.train_rows.select(np.flatnonzero(self.kept_for_refit()))
        features, validation = self.features_of(rows), self.features_of(self.refit_validation)
        labels = torch.as_tensor(rows.known_labels, device=features.device)
        focuses = FOCUSES if config.focus is None else [config.focus]
        settings = list(product(focuses, HEAD_PENALTIES if config.head_penalty is None else [config.head_penalty]))
        (logits,) = head_logits(start.unsqueeze(0), features)
        row_weights = torch.stack([refit_weights(logits, labels, focus) for focus, _ in settings])
        l2 = features.new_tensor([penalty for _, penalty in settings]).view(-1, 1, 1)
        objective = self.head_objective(features, labels, row_weights, l2=l2, anchor=start)
        # The head changes fastest at first.
        scored = set((config.refit_steps * np.linspace(0, 1, SCORED_STEPS + 1) ** 2).round().astype(int).tolist())
        choices: list[dict[str, float]] = []
        kept: list[torch.Tensor] = []

        def keep(step: int, heads: torch.Tensor) -> None:
            if step in scored:
                choices.extend({"focus": focus, "head_penalty": pull, "refit_steps": step} for focus, pull in settings)
                kept.append(heads.to("cpu", copy=True))

        starts = start.expand(len(settings), -1, -1)
        rates = features.new_full((config.refit_steps, len(settings)), config.refit_learning_rate)
        fit(starts, repeat(objective, config.refit_steps), GradientSteps(starts, rates, norm_limits=1.0), keep)
        predictions = [predicted_classes(heads.to(validation.device), validation) for heads in kept]
        return choices, [head for heads in kept for head in heads], np.concatenate(predictions)
