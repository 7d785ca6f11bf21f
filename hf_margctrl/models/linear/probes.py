"""Linear heads on fixed features, fitted to convergence, with an honest prediction for every row."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F

from hf_margctrl.data.batches import in_batches
from hf_margctrl.data.row_cache import in_blocks
from hf_margctrl.losses.margin import log_loss, margins_of
from hf_margctrl.metrics.folds import folds_of
from hf_margctrl.models.linear.components import MOST_ROWS_IN_MEMORY, Components
from hf_margctrl.models.linear.fitting import ExampleLosses, Objective, fit, lbfgs_step, on_weights
from hf_margctrl.models.linear.stacked import ROWS_SCORED_AT_ONCE, as_one_logit, head_logits, with_logits

FOLDS, FOLDS_OF_A_LARGE_TASK, LOGITS_OF_A_LARGE_TASK = 5, 2, 5_000_000
MOST_STEPS, STEPS_ON_ALL_ROWS = 60, 25


@dataclass(frozen=True)
class Fit:
    """A head is classes x features, then the bias."""

    head: np.ndarray  # fitted on all folds
    fold_heads: np.ndarray  # each fitted without its fold
    held_out: np.ndarray  # each row's logits, by the head that has not seen it


class Probes:
    """With more rows than suit the memory, `fit` takes a sample, and `fit_on_all_rows` streams them all from disk."""

    def __init__(
        self,
        features: np.ndarray,
        labels: np.ndarray,
        n_classes: int,
        fit_bias: bool,
        seed: int,
        device: torch.device,
        units: np.ndarray | None = None,
        targets: np.ndarray | None = None,
    ) -> None:
        """`targets` are each row's probabilities of the classes, to be learnt in place of its label."""
        self._targets = labels if targets is None else targets.astype(np.float32)
        self.components = Components.of(features, is_centred=fit_bias or bool(np.ptp(labels)))
        self.points, self.labels, self.n_classes = self.components(features), labels, n_classes
        self.fit_bias, self.device = fit_bias, device
        n_folds = FOLDS if len(labels) * n_classes < LOGITS_OF_A_LARGE_TASK else FOLDS_OF_A_LARGE_TASK
        self.folds = folds_of(labels, units, n_folds, seed)
        self.n_folds = max(int(self.folds.max()) + 1, 2)
        # Without a bias, a head cannot undo the centring.
        self._centre = self.components.centre * fit_bias
        self._all = self.points if fit_bias else in_blocks(lambda block: block @ self.components.axes, features)
        self.is_sampled = len(labels) > MOST_ROWS_IN_MEMORY
        self._rows: np.ndarray | slice = slice(None)
        self._stands_for = np.ones(1)
        if self.is_sampled:
            self._rows, self._stands_for = _sample(labels, seed)
        self._inputs = torch.as_tensor(self._all[self._rows], device=device)
        self._squares = self._inputs.square().mean(dim=0)
        self.total_variance = max(float(self._inputs.var(dim=0).sum()), 1.0)

    def fit(
        self,
        penalty: float,
        log_odds: np.ndarray | None = None,
        row_weights: np.ndarray | None = None,
        margin_loss: ExampleLosses | None = None,
        is_late: Callable[[], bool] | None = None,
    ) -> Fit:
        """`log_odds` are added to the logits in the loss alone, so a head gains nothing by learning what they tell."""
        inputs, rows = self._inputs, self._rows
        weights = inputs.new_tensor(self.folds[rows] != np.arange(self.n_folds + 1)[:, None])
        weights *= inputs.new_tensor(self._stands_for * (1.0 if row_weights is None else row_weights[rows]))
        start = as_one_logit(inputs.new_zeros(self.n_folds + 1, self.n_classes, inputs.shape[1] + 1))
        objective = self._objective(inputs, rows, weights, penalty, log_odds, margin_loss)
        fitted = self._minimise(start, objective, penalty, MOST_STEPS, is_late)
        heads = np.stack(list(map(self._on_features, fitted)))
        return Fit(heads[-1], heads[:-1], self._held_out(fitted))

    def fit_on_all_rows(
        self,
        head: np.ndarray,
        penalty: float,
        log_odds: np.ndarray | None,
        row_weights: np.ndarray,
        margin_loss: ExampleLosses | None,
        is_late: Callable[[], bool] | None = None,
    ) -> np.ndarray:
        """From the `head` that `fit` gave for these arguments. On the CPU, since the rows may be mapped from disk."""
        axes, weights = self.components.axes, torch.tensor(row_weights[None], dtype=torch.float32)
        on_axes = head[:, :-1] @ axes / np.square(axes).sum(axis=0)
        start = torch.tensor(np.column_stack([on_axes, head[:, -1] + head[:, :-1] @ self._centre])[None]).float()
        objective = self._objective(torch.as_tensor(self._all), slice(None), weights, penalty, log_odds, margin_loss)
        return self._on_features(self._minimise(as_one_logit(start), objective, penalty, STEPS_ON_ALL_ROWS, is_late)[0])

    def _objective(
        self,
        inputs: torch.Tensor,
        rows: np.ndarray | slice,
        weights: torch.Tensor,
        penalty: float,
        log_odds: np.ndarray | None,
        margin_loss: ExampleLosses | None,
    ) -> Objective:
        labels, weights = (
            torch.tensor(self._targets[rows], device=inputs.device),
            weights / weights.sum(dim=1, keepdim=True).clamp(min=1e-12),
        )
        offsets = None if log_odds is None else as_one_logit(inputs.new_tensor(log_odds[rows].T.copy())[None]).mT
        # One logit stands for two that are half as large.
        l2 = on_weights(inputs.new_tensor(penalty / 2 if self.n_classes == 2 else penalty), inputs.shape[1])
        return Objective(margin_loss or _cross_entropies, inputs, labels, weights, self.fit_bias, offsets, l2=l2)

    def _minimise(
        self, start: torch.Tensor, objective: Objective, penalty: float, steps: int, is_late: Callable[[], bool] | None
    ) -> torch.Tensor:
        units = F.pad((0.1 * self._squares + penalty).rsqrt(), (0, 1), value=3.0).to(start.device)
        rule = partial(lbfgs_step, units=units, iterations=steps, is_late=is_late)
        return with_logits(fit(start, [objective], rule), self.n_classes)

    def _held_out(self, fitted: torch.Tensor) -> np.ndarray:
        inputs = torch.as_tensor(self._all) if self.is_sampled else self._inputs
        held_out, fitted = np.empty((len(inputs), self.n_classes), dtype=np.float32), fitted.to(inputs.device)
        for fold in range(self.n_folds):
            for rows in in_batches(np.flatnonzero(self.folds == fold), ROWS_SCORED_AT_ONCE):
                held_out[rows] = head_logits(fitted[fold : fold + 1], inputs[rows])[0].cpu().numpy()
        return held_out

    def _on_features(self, fitted: torch.Tensor) -> np.ndarray:
        head = fitted.cpu().numpy()
        weight = head[:, :-1] @ self.components.axes.T
        return np.column_stack([weight, head[:, -1] - weight @ self._centre])


def _sample(labels: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows, and how many each stands for. Half are spread evenly over the classes, so that a rare one keeps its own."""
    sizes = np.bincount(labels)
    wanted = MOST_ROWS_IN_MEMORY * (sizes / len(labels) + 1 / np.count_nonzero(sizes)) / 2
    chances = (wanted / sizes.clip(1)).clip(max=1)[labels]
    rows = np.flatnonzero(np.random.default_rng([seed, 1]).random(len(labels)) < chances)
    return rows, 1 / chances[rows]


def _cross_entropies(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    if labels.ndim == 2:
        return -(F.pad(logits, (labels.shape[1] - logits.shape[2], 0)).log_softmax(dim=2) * labels).sum(dim=2)
    if logits.shape[2] == 1:
        return log_loss(margins_of(logits, labels))
    return F.cross_entropy(logits.mT, labels.expand(len(logits), -1), reduction="none")
