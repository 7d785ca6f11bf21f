"""The online GroupDRO objective of Sagawa et al. 2020."""

from collections.abc import Callable

import torch
from torch import Tensor

NEVER = -1e9  # the log-weight of a group without rows


class GroupWeights:
    """A distribution over groups that moves, batch by batch, towards those with the highest loss.

    With sizes of the shape (labels, groups), each label has its own.
    """

    def __init__(self, group_sizes: Tensor, size_adjustment: float = 0.0) -> None:
        self.adjustments = size_adjustment / group_sizes.clamp(min=1).float().sqrt()
        # In logarithms, so that a weight that has all but vanished can still come back.
        self.log_weights = (NEVER * (group_sizes == 0)).log_softmax(dim=-1)

    @property
    def weights(self) -> Tensor:
        return self.log_weights.exp()

    def step(
        self,
        losses: Tensor,
        groups: Tensor,
        step_size: float,
        mean_over_processes: Callable[[Tensor], Tensor] = lambda totals: totals,
        expected_counts: Tensor | None = None,
    ) -> Tensor:
        """Update the weights, and return the weighted sum of the groups' mean losses. An absent group's is 0.

        With many processes, it is the mean of their results that is this sum for their joint batch. Where groups are
        not drawn evenly, most batches lack the rare ones, so a sum is divided by its `expected_counts` instead.
        """
        zeros = losses.new_zeros(self.log_weights.numel())
        sums, counts = (
            zeros.index_add(0, groups, values).view_as(self.log_weights) for values in (losses, torch.ones_like(losses))
        )
        counts = counts if expected_counts is None else expected_counts.to(sums)
        joint_sums, joint_counts = mean_over_processes(torch.stack([sums.detach(), counts]))
        joint_counts = joint_counts.where(joint_counts > 0, 1.0)
        moved = self.log_weights + step_size * (joint_sums / joint_counts + self.adjustments)
        # An overflow under fp16 costs one step, and must not spoil the weights for good.
        self.log_weights = moved.log_softmax(dim=-1).where(moved.isfinite().all(), self.log_weights)
        return (self.weights * sums / joint_counts).sum(dim=-1).mean()

    def state_dict(self) -> dict[str, Tensor]:
        return {"log_weights": self.log_weights}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self.log_weights = state["log_weights"].to(self.log_weights.device)
