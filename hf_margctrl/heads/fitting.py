"""Fitting many linear heads at once on fixed features, for any per-example loss.

Heads have the shape (heads, logits, width + 1): the last column is the bias. `row_weights` is (heads, rows).
"""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

ExampleLosses = Callable[[Tensor, Tensor], Tensor]

MOST_PROXIMAL_STEPS = 400
STEPS_BETWEEN_CHECKS = 20
SETTLED = 1e-4  # the relative fall of the objective between two checks


def head_logits(heads: Tensor, features: Tensor) -> Tensor:
    """(heads, rows, logits)"""
    products = heads[..., :-1].flatten(0, 1) @ features.T
    return (products.unflatten(0, heads.shape[:2]) + heads[..., -1:]).transpose(1, 2)


class HeadLosses:
    """Each head's weighted sum of losses, as a function of its logits."""

    def __init__(
        self, example_losses: ExampleLosses, features: Tensor, labels: Tensor, row_weights: Tensor, fit_bias: bool
    ) -> None:
        self.example_losses, self.features, self.fit_bias = example_losses, features, fit_bias
        self.labels, self.row_weights = labels.repeat(len(row_weights)), row_weights

    def __call__(self, logits: Tensor) -> Tensor:
        losses = self.example_losses(logits.flatten(0, 1), self.labels)
        return (losses.view_as(self.row_weights) * self.row_weights).sum(dim=1)

    def with_gradient(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """The sums, and their gradients with respect to the heads."""
        with torch.enable_grad():
            logits = logits.detach().requires_grad_()
            sums = self(logits)
            (slopes,) = torch.autograd.grad(sums.sum(), logits)
        slopes = slopes.transpose(1, 2)
        of_weights = (slopes.flatten(0, 1) @ self.features).unflatten(0, slopes.shape[:2])
        return sums.detach(), torch.cat([of_weights, slopes.sum(dim=2, keepdim=True) * self.fit_bias], dim=2)


def fit_sparse_heads(losses: HeadLosses, n_logits: int, penalties: Tensor) -> Tensor:
    """Minimise each head's losses + its penalty * the L1 norm of its weights, by accelerated proximal gradients.

    scikit-learn would do for the log-loss alone. Each head finds its own step size, as margin losses differ in
    curvature a hundredfold.
    """
    features = losses.features
    heads = earlier = features.new_zeros(len(penalties), n_logits, features.shape[1] + 1)
    logits = earlier_logits = head_logits(heads, features)
    thresholds = penalties.view(-1, 1, 1) * torch.ones_like(heads)
    thresholds[..., -1] = 0
    objective = checked = losses(logits)
    step_sizes = (0.1 / losses.row_weights.sum(dim=1)).view(-1, 1, 1)
    streaks = torch.zeros_like(step_sizes)
    for step in range(1, MOST_PROXIMAL_STEPS + 1):
        momentum = streaks / (streaks + 3)
        ahead = heads + momentum * (heads - earlier)
        sums_ahead, gradients = losses.with_gradient(logits + momentum * (logits - earlier_logits))
        moved = ahead - step_sizes * gradients
        moved = moved.sign() * (moved.abs() - step_sizes * thresholds).clamp(min=0)
        moved_logits = head_logits(moved, features)
        sums, change = losses(moved_logits), moved - ahead
        moved_objective = sums + (thresholds * moved.abs()).sum(dim=(1, 2))

        promised = sums_ahead + (change * (gradients + change / (2 * step_sizes))).sum(dim=(1, 2))
        step_sizes = step_sizes * torch.where(sums <= promised, 1.1, 0.5).view(-1, 1, 1)
        better = (moved_objective <= objective).view(-1, 1, 1)
        streaks = (streaks + 1) * better
        earlier, heads = heads, moved.where(better, heads)
        earlier_logits, logits = logits, moved_logits.where(better, logits)
        objective = torch.fmin(objective, moved_objective)
        if step % STEPS_BETWEEN_CHECKS == 0:
            if (checked - objective <= SETTLED * objective).all():
                break
            checked = objective
    return heads


def descend_from(start: Tensor, losses: HeadLosses, penalties: Tensor, learning_rate: float) -> Iterator[Tensor]:
    """The heads after each full-batch step on losses + penalty * |head - start|^2, with gradients clipped at 1."""
    heads = start.expand(len(penalties), -1, -1)
    while True:
        _, gradients = losses.with_gradient(head_logits(heads, losses.features))
        gradients = gradients + 2 * penalties.view(-1, 1, 1) * (heads - start)
        heads = heads - learning_rate * gradients / gradients.norm(dim=(1, 2), keepdim=True).clamp(min=1)
        yield heads
