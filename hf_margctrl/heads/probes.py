"""Linear heads on fixed features, fitted to convergence, with an honest prediction for every row."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F

from hf_margctrl.heads.fitting import ExampleLosses, head_logits

MOST_COMPONENTS = 512
FOLDS = 5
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
        self, features: np.ndarray, labels: np.ndarray, n_classes: int, fit_bias: bool, seed: int, device: torch.device
    ) -> None:
        self.components = Components.of(features)
        self.points, self.labels, self.n_classes = self.components(features), labels, n_classes
        self.fit_bias, self.device = fit_bias, device
        order = np.lexsort((np.random.default_rng(seed).random(len(labels)), labels))
        self.folds = np.argsort(order) % FOLDS
        # Without a bias, a head cannot undo the centring.
        self._centre = self.components.centre * fit_bias
        self._inputs = torch.as_tensor(self.points if fit_bias else features @ self.components.axes, device=device)
        self._squares = self._inputs.square().mean(dim=0)

    def fit(
        self,
        penalty: float,
        log_odds: np.ndarray | None = None,
        row_weights: np.ndarray | None = None,
        margin_loss: ExampleLosses | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The head fitted on all rows (classes x features, then the bias), and each row's logits when held out.

        `log_odds` are added to the logits in the loss alone, so the head gains nothing by learning what they tell.
        """
        inputs, labels = self._inputs, torch.tensor(self.labels, device=self.device)
        weights = inputs.new_tensor(self.folds != np.arange(FOLDS + 1)[:, None])
        weights *= inputs.new_tensor(1.0 if row_weights is None else row_weights)
        weights /= weights.sum(dim=1, keepdim=True)
        offsets = inputs.new_tensor(0.0 if log_odds is None else log_odds.T.copy())
        # In these units the objective is about equally curved in every direction.
        units = F.pad((0.1 * self._squares + penalty).rsqrt(), (0, 1), value=3.0 * self.fit_bias)
        n_free = 1 if self.n_classes == 2 else self.n_classes
        free = inputs.new_zeros(FOLDS + 1, n_free, len(units), requires_grad=True)
        optimiser = torch.optim.LBFGS(
            [free], max_iter=MOST_STEPS, history_size=8, tolerance_change=1e-5, line_search_fn="strong_wolfe"
        )

        def heads() -> torch.Tensor:
            return torch.cat([-free, free], dim=1) * units / 2 if n_free == 1 else free * units

        def objective() -> torch.Tensor:
            optimiser.zero_grad()
            # With rows last, the softmax over a few classes is vectorised.
            logits = head_logits(heads(), inputs).transpose(1, 2) + offsets
            if margin_loss:
                each = margin_loss(logits.transpose(1, 2), labels)
            else:
                each = F.cross_entropy(logits, labels.expand_as(weights), reduction="none")
            total = (each * weights).sum() + penalty * heads()[..., :-1].square().sum()
            total.backward()
            return total.detach()

        with torch.enable_grad():
            optimiser.step(objective)
        fitted = heads().detach()
        held_out = head_logits(fitted, inputs).cpu().numpy()[self.folds, np.arange(len(labels))]
        head = fitted[FOLDS].cpu().numpy()
        weight = head[:, :-1] @ self.components.axes.T
        return np.column_stack([weight, head[:, -1] - weight @ self._centre]), held_out
