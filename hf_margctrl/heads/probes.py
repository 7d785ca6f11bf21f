"""Linear heads on fixed features, fitted to convergence, with an honest prediction for every row."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F

from hf_margctrl.heads.fitting import ExampleLosses, Objective, fit, lbfgs_step, on_weights
from hf_margctrl.heads.stacked import as_one_logit, head_logits, with_logits
from hf_margctrl.losses.margin import log_loss, margins_of
from hf_margctrl.metrics.folds import folds_of_owners

MOST_COMPONENTS = 512
FOLDS, FOLDS_OF_A_LARGE_TASK, LOGITS_OF_A_LARGE_TASK = 5, 2, 5_000_000
MOST_STEPS = 60


@dataclass(frozen=True)
class Components:
    """Principal components, on one common scale, so that one range of penalties suits every backbone."""

    centre: np.ndarray
    axes: np.ndarray

    @classmethod
    def of(cls, features: np.ndarray) -> "Components":
        centre = features.mean(axis=0, dtype=np.float64).astype(np.float32)
        centred = features - centre
        variances, axes = np.linalg.eigh(centred.T @ centred / len(features))
        scale = float(np.sqrt(max(variances.mean(), 0))) or 1.0
        return cls(centre, axes[:, ::-1][:, :MOST_COMPONENTS] / scale)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return (features - self.centre) @ self.axes


class Probes:
    def __init__(
        self,
        features: np.ndarray,
        labels: np.ndarray,
        n_classes: int,
        fit_bias: bool,
        seed: int,
        device: torch.device,
        owners: np.ndarray | None = None,
    ) -> None:
        self.components = Components.of(features)
        self.points, self.labels, self.n_classes = self.components(features), labels, n_classes
        self.fit_bias, self.device = fit_bias, device
        order = np.lexsort((np.random.default_rng(seed).random(len(labels)), labels))
        self.n_folds = FOLDS if len(labels) * n_classes < LOGITS_OF_A_LARGE_TASK else FOLDS_OF_A_LARGE_TASK
        self.folds = np.argsort(order) % self.n_folds
        if owners is not None and len(np.unique(owners)) > 1:
            self.n_folds = min(self.n_folds, len(np.unique(owners)))
            self.folds = folds_of_owners(labels, owners, self.n_folds, np.random.default_rng(seed))
        # Without a bias, a head cannot undo the centring.
        self._centre = self.components.centre * fit_bias
        self._inputs = torch.as_tensor(self.points if fit_bias else features @ self.components.axes, device=device)
        self._squares = self._inputs.square().mean(dim=0)
        self.total_variance = max(float(self._inputs.var(dim=0).sum()), 1.0)

    def fit(
        self,
        penalty: float,
        log_odds: np.ndarray | None = None,
        row_weights: np.ndarray | None = None,
        margin_loss: ExampleLosses | None = None,
        is_late: Callable[[], bool] | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The head fitted on all rows (classes x features, then the bias), and each row's logits when held out.

        `log_odds` are added to the logits in the loss alone, so the head gains nothing by learning what they tell.
        """
        inputs, labels = self._inputs, torch.tensor(self.labels, device=self.device)
        weights = inputs.new_tensor(self.folds != np.arange(self.n_folds + 1)[:, None])
        weights *= inputs.new_tensor(1.0 if row_weights is None else row_weights)
        weights /= weights.sum(dim=1, keepdim=True)
        offsets = None if log_odds is None else as_one_logit(inputs.new_tensor(log_odds.T.copy())[None]).mT
        start = as_one_logit(inputs.new_zeros(self.n_folds + 1, self.n_classes, inputs.shape[1] + 1))
        # One logit stands for two that are half as large.
        l2 = on_weights(inputs.new_tensor(penalty / 2 if self.n_classes == 2 else penalty), inputs.shape[1])
        objective = Objective(margin_loss or _cross_entropies, inputs, labels, weights, self.fit_bias, offsets, l2=l2)
        units = F.pad((0.1 * self._squares + penalty).rsqrt(), (0, 1), value=3.0)
        rule = partial(lbfgs_step, units=units, iterations=MOST_STEPS, is_late=is_late)
        fitted = with_logits(fit(start, [objective], rule), self.n_classes)
        held_out, head = np.empty((len(labels), self.n_classes), dtype=np.float32), fitted[-1].cpu().numpy()
        for fold in range(self.n_folds):
            rows = np.flatnonzero(self.folds == fold)
            held_out[rows] = head_logits(fitted[fold : fold + 1], inputs[rows])[0].cpu().numpy()
        weight = head[:, :-1] @ self.components.axes.T
        return np.column_stack([weight, head[:, -1] - weight @ self._centre]), held_out


def _cross_entropies(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    if logits.shape[2] == 1:
        return log_loss(margins_of(logits, labels))
    return F.cross_entropy(logits.mT, labels.expand(len(logits), -1), reduction="none")
