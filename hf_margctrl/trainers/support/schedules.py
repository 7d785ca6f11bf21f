"""Step decay of the learning rate, which `TrainingArguments` has no schedule for."""

from collections.abc import Callable, Sequence
from typing import Any

DROP = 0.1


def add_drops(scheduler: Any, shares: Sequence[float], n_steps: int) -> None:
    """Divide the rate that `scheduler` gives by 10 at each of these shares of training."""
    steps = [round(share * n_steps) for share in shares]

    def dropping(factor: Callable[[int], float]) -> Callable[[int], float]:
        return lambda step: factor(step) * DROP ** sum(step >= drop for drop in steps)

    if steps and hasattr(scheduler, "lr_lambdas"):
        scheduler.lr_lambdas = [dropping(factor) for factor in scheduler.lr_lambdas]
