"""Deep feature reweighting: a sparse last layer, fitted on balanced samples of the validation split."""

import logging
from itertools import repeat
from typing import Any

import numpy as np
import torch

from hf_margctrl.errors import InputError
from hf_margctrl.models.linear.fitting import ProximalSteps, fit, on_weights
from hf_margctrl.models.linear.stacked import as_one_logit, predicted_classes, with_logits
from hf_margctrl.trainers.base import GroupTrainer
from hf_margctrl.trainers.methods.last_layer import RefitsHead
from hf_margctrl.trainers.support.description import describe_grouping
from hf_margctrl.trainers.support.sampling import data_generator, subsample

logger = logging.getLogger(__name__)

# The paper's grid of inverse penalties. The strongest penalty comes first, and so wins ties.
L1_PENALTIES = [1 / inverse for inverse in (0.01, 0.03, 0.07, 0.1, 0.3, 0.7, 1.0)]
SUBSAMPLES_WHILE_TUNING = 3
LOGITS_FITTED_TOGETHER = 256
MOST_STEPS = 400


class DFRTrainer(RefitsHead):
    """Trains as usual, then replaces the head. See `DFRConfig`.

    The samples balance groups when `select` is worst-group. Under any other rule they balance classes.
    """

    method_name = "dfr"
    compute_loss = GroupTrainer.compute_loss  # the plain loss: only the refit differs

    def before_training(self, resuming: bool) -> None:
        super().before_training(resuming)
        labels = self.refit_validation.known_labels
        sizes = np.bincount(labels, minlength=len(self.class_names or []))
        trained = self.grouped_data.counted(need_labels=True)
        for label in np.unique(labels if trained is None else trained.known_labels):
            if label >= len(sizes) or sizes[label] < 2:
                name = self.class_names[label] if self.class_names else str(label)
                raise InputError(
                    f"DFR fits its head on the validation split, which has fewer than 2 rows of the class {name!r}. "
                    "Use a larger validation split, or afr, which fits on training rows."
                )

    def after_training(self) -> None:
        super().after_training()
        features = self.features_of(self.refit_validation)
        centre = features.mean(dim=0) * self.fits_bias
        spread = features.std(dim=0)
        # A feature that is constant but for rounding must not be blown up.
        spread = spread.where(spread > 1e-4 * spread.max(), torch.inf)
        features = (features - centre) / spread
        penalty, self.held_out_scores[self.select] = self._cross_validate(features)
        self.refit_choices[self.select] = {"l1_penalty": penalty}
        (head,) = self._mean_heads(features, np.arange(len(features)), [penalty], self.method_config.subsamples)
        weight = head[:, :-1] / spread
        self.replace_head(torch.cat([weight, (head[:, -1] - weight @ centre).unsqueeze(1)], dim=1))
        logger.info(
            "DFR fitted the head on the validation split, whose own scores are therefore too high. "
            "Cross-validated, its %s accuracy is %.1f%%.",
            self.select,
            100 * self.held_out_scores[self.select],
        )

    def describe_run(self) -> dict[str, Any]:
        described = super().describe_run()
        if "method_details" in described:
            described["method_details"]["fitted_on"] = "validation"
            if grouping := describe_grouping(self.refit_validation, for_training=True):
                used = [described["group_labels"]["training"], f"{grouping} (of the validation split, to fit the head)"]
                described["group_labels"]["training"] = "; ".join(filter(None, used))
        return described

    def _cross_validate(self, features: torch.Tensor) -> tuple[float, float]:
        """The best penalty, and its score."""
        config, halves = self.method_config, self.validation_halves()
        penalties = L1_PENALTIES if config.l1_penalty is None else [config.l1_penalty]
        predictions = np.empty((len(penalties), len(features)), dtype=np.int64)
        for half in (0, 1):
            fitted, scored = np.flatnonzero(halves != half), np.flatnonzero(halves == half)
            heads = self._mean_heads(features, fitted, penalties, min(config.subsamples, SUBSAMPLES_WHILE_TUNING))
            predictions[:, scored] = predicted_classes(heads, features[scored])
        scores = self.scores(predictions)
        return penalties[int(scores.argmax())], float(scores.max())

    def _mean_heads(
        self, features: torch.Tensor, among: np.ndarray, penalties: list[float], n_subsamples: int
    ) -> torch.Tensor:
        """For each penalty, the mean of the heads fitted on balanced subsamples of the rows `among`."""
        categories, generator = self.validation_categories()[among], data_generator(self.args)
        chosen = np.zeros((n_subsamples, len(features)), dtype=np.float32)
        for line in chosen:
            line[among[subsample(categories, generator)]] = 1
        used = np.flatnonzero(chosen.any(axis=0))
        features, labels = features[used], torch.as_tensor(self.refit_validation.known_labels[used]).to(features.device)
        row_weights = features.new_tensor(chosen[:, used]).repeat(len(penalties), 1)
        l1 = on_weights(features.new_tensor(penalties).repeat_interleave(n_subsamples), features.shape[1])
        current = self.current_head()
        zero = as_one_logit(features.new_zeros(1, *current.shape))
        at_once, parts = max(LOGITS_FITTED_TOGETHER // zero.shape[1], 1), []
        for weights, own_l1 in zip(row_weights.split(at_once), l1.split(at_once), strict=True):
            start = zero.expand(len(weights), -1, -1)
            objective = self.head_objective(features, labels, weights, l1=own_l1)
            parts.append(fit(start, repeat(objective, MOST_STEPS), ProximalSteps(start, objective)))
        return with_logits(torch.cat(parts).unflatten(0, (len(penalties), n_subsamples)).mean(dim=1), len(current))
