"""Just Train Twice."""

import numpy as np

from hf_margctrl.trainers.base import GroupTrainer
from hf_margctrl.trainers.methods.stages import TwoStageTrainer
from hf_margctrl.trainers.support.sampling import SamplingPlan


class JTTTrainer(TwoStageTrainer):
    """Draws the rows that a briefly trained model gets wrong more often. See `JTTConfig`."""

    method_name = "jtt"
    compute_loss = GroupTrainer.compute_loss  # the plain loss: only the sampling differs

    def sampling_plan(self) -> SamplingPlan:
        # Weights, not copies: an epoch then costs the same whatever the upweighting.
        weights = np.where(self.first_stage_mistakes(), float(self.method_config.upweight), 1.0)
        return SamplingPlan(np.arange(len(weights)), weights)
