"""The one fitter of stacked heads: an objective, a loop, and the rules by which that loop can step."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from hf_margctrl.models.linear.stacked import as_one_logit, head_logits

# From logits (heads, rows, logits) and labels (rows) to losses (heads, rows). Two classes come as one logit.
ExampleLosses = Callable[[Tensor, Tensor], Tensor]

LOGITS_AT_ONCE, FEWEST_ROWS_AT_ONCE = 2**21, 1024
STEPS_BETWEEN_CHECKS = 20
SETTLED = 1e-4  # the relative fall of the objective between two checks


@dataclass(frozen=True)
class Objective:
    """For each head, its weighted losses + l1 * |head| + l2 * (head - anchor)^2. Penalties broadcast against heads."""

    losses: ExampleLosses
    features: Tensor
    labels: Tensor
    row_weights: Any  # (heads, rows), or one number
    fit_bias: bool
    offsets: Tensor | None = None  # (rows, logits), added to the logits in the loss alone
    l1: Tensor | float = 0.0
    l2: Tensor | None = None
    anchor: Tensor | float = 0.0

    def logits(self, heads: Tensor) -> Tensor:
        logits = head_logits(as_one_logit(heads), self.features)
        return logits if self.offsets is None else logits + self.offsets

    def smooth_part(self, heads: Tensor, logits: Tensor) -> Tensor:
        """All but the L1 term, which only `ProximalSteps` minimises."""
        sums = (self.losses(logits, self.labels) * self.row_weights).sum(dim=1)
        return sums if self.l2 is None else sums + (self.l2 * (heads - self.anchor).square()).sum(dim=(1, 2))

    @torch.enable_grad()
    def with_gradient(self, heads: Tensor, logits: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The smooth part, and its gradient with respect to the heads, whose `logits` may be at hand."""
        n_rows = max(LOGITS_AT_ONCE // (heads.shape[0] * heads.shape[1]), FEWEST_ROWS_AT_ONCE)
        if logits is None and len(self.labels) > n_rows:
            return self._in_blocks(heads, n_rows)
        logits = (self.logits(heads) if logits is None else logits).requires_grad_()
        sums = self.smooth_part(heads, logits)
        slopes = torch.autograd.grad(sums.sum(), logits)[0].mT
        of_weights = (slopes.flatten(0, 1) @ self.features).unflatten(0, slopes.shape[:2])
        gradients = torch.cat([of_weights, slopes.sum(dim=2, keepdim=True) * self.fit_bias], dim=2)
        if heads.shape[1] == 2:
            gradients = torch.cat([-gradients, gradients], dim=1)
        return sums.detach(), gradients if self.l2 is None else gradients + 2 * self.l2 * (heads - self.anchor)

    def _in_blocks(self, heads: Tensor, n_rows: int) -> tuple[Tensor, Tensor]:
        sums, gradients = heads.new_zeros(len(heads)), torch.zeros_like(heads)
        weights = torch.as_tensor(self.row_weights).to(heads).expand(len(heads), len(self.labels))
        for start in range(0, len(self.labels), n_rows):
            rows = slice(start, start + n_rows)
            block = replace(
                self,
                features=self.features[rows],
                labels=self.labels[rows],
                row_weights=weights[:, rows],
                offsets=None if self.offsets is None else self.offsets[..., rows, :],
                l2=None if start else self.l2,
            )
            own_sums, own_gradients = block.with_gradient(heads)
            sums, gradients = sums + own_sums, gradients + own_gradients
        return sums, gradients


def on_weights(penalties: Tensor, width: int) -> Tensor:
    """One penalty for each head, or one for all, that spares the bias."""
    return F.pad(penalties.view(-1, 1, 1).expand(-1, 1, width), (0, 1))


def fit(
    start: Tensor,
    objectives: Iterable[Objective],
    rule: Callable[[Tensor, Objective, int], Tensor | None],
    watch: Callable[[int, Tensor], bool | None] = lambda step, heads: False,
) -> Tensor:
    """One step by `rule` on each objective, until the rule returns None or `watch`, shown each step, returns True."""
    heads = start.clone(memory_format=torch.contiguous_format)
    for step, objective in enumerate(objectives):
        if (moved := rule(heads, objective, step)) is None:
            break
        heads = moved
        if watch(step + 1, heads):
            break
    return heads


class GradientSteps:
    """What a torch optimiser does, in place, but each head has its own `rates` (steps, heads), clipping and decay."""

    def __init__(
        self,
        like: Tensor,
        rates: Tensor,
        norm_limits: Tensor | float | None,
        decay: Tensor | None = None,
        optimiser: Callable[..., torch.optim.Optimizer] = torch.optim.SGD,
    ) -> None:
        self.rates, self.norm_limits, self.decay = rates, norm_limits, decay
        # One optimiser has one learning rate. It steps from zero at a rate of 1, and each head scales its own part.
        self.direction = like.new_zeros(like.shape)
        self.optimiser = optimiser([self.direction], lr=1.0, weight_decay=0.0)

    def __call__(self, heads: Tensor, objective: Objective, step: int) -> Tensor:
        sums, gradients = objective.with_gradient(heads)
        rates = self.rates[step].where(sums.isfinite(), torch.nan)  # a loss that overflows is a divergence too
        if self.norm_limits is not None:
            norms = gradients.flatten(1).norm(dim=1)
            gradients *= (self.norm_limits / (norms + 1e-6)).clamp(max=1.0).view(-1, 1, 1)
        if self.decay is not None and isinstance(self.optimiser, torch.optim.AdamW):
            heads[..., :-1].mul_((1 - rates * self.decay).view(-1, 1, 1))
        elif self.decay is not None:
            gradients[..., :-1].addcmul_(heads[..., :-1], self.decay.view(-1, 1, 1))
        self.direction.zero_().grad = gradients
        self.optimiser.step()
        return heads.addcmul_(self.direction, rates.view(-1, 1, 1))


class ProximalSteps:
    """Accelerated proximal gradients, for an L1 term. scikit-learn would do for the log-loss alone.

    Each head finds its own step size, as margin losses differ in curvature a hundredfold.
    """

    def __init__(self, start: Tensor, objective: Objective) -> None:
        self.logits = objective.logits(start)
        self.earlier, self.earlier_logits = start, self.logits
        self.values = objective.smooth_part(start, self.logits) + (objective.l1 * start.abs()).sum(dim=(1, 2))
        self.checked, self.sizes = self.values, (0.1 / objective.row_weights.sum(dim=1)).view(-1, 1, 1)
        self.streaks = torch.zeros_like(self.sizes)

    def __call__(self, heads: Tensor, objective: Objective, step: int) -> Tensor | None:
        if step and step % STEPS_BETWEEN_CHECKS == 0:
            if (self.checked - self.values <= SETTLED * self.values).all():
                return None
            self.checked = self.values
        momentum, logits = self.streaks / (self.streaks + 3), self.logits
        ahead = heads + momentum * (heads - self.earlier)
        sums_ahead, gradients = objective.with_gradient(ahead, logits + momentum * (logits - self.earlier_logits))
        moved = ahead - self.sizes * gradients
        moved = moved.sign() * (moved.abs() - self.sizes * objective.l1).clamp(min=0)
        moved_logits = objective.logits(moved)
        sums, change = objective.smooth_part(moved, moved_logits), moved - ahead
        values = sums + (objective.l1 * moved.abs()).sum(dim=(1, 2))

        promised = sums_ahead + (change * (gradients + change / (2 * self.sizes))).sum(dim=(1, 2))
        self.sizes = self.sizes * torch.where(sums <= promised, 1.1, 0.5).view(-1, 1, 1)
        better = (values <= self.values).view(-1, 1, 1)
        self.streaks, self.values = (self.streaks + 1) * better, torch.fmin(self.values, values)
        self.earlier, self.earlier_logits, self.logits = heads, logits, moved_logits.where(better, logits)
        return moved.where(better, heads)


class _Late(Exception):
    pass


def lbfgs_step(
    heads: Tensor,
    objective: Objective,
    step: int,
    *,
    units: Tensor,
    iterations: int,
    is_late: Callable[[], bool] | None = None,
) -> Tensor:
    """One step of torch's L-BFGS, which is many iterations. In `units` the objective should be evenly curved."""
    free, best, least = torch.zeros_like(heads), heads, math.inf

    def evaluate() -> Tensor:
        nonlocal best, least
        sums, gradients = objective.with_gradient(tried := heads + free * units)
        free.grad = gradients * units
        best, least = (tried, float(sums.sum())) if sums.sum() < least else (best, least)
        if is_late and is_late() and best.any():
            raise _Late
        return sums.sum()

    options: dict[str, Any] = {"history_size": 8, "tolerance_change": 1e-5, "line_search_fn": "strong_wolfe"}
    try:
        torch.optim.LBFGS([free], max_iter=iterations, **options).step(evaluate)
    except _Late:
        return best
    return heads + free * units
