"""Reweighting and subsampling, of classes or of groups. Each takes the plain loss, on the rows of its own plan."""

from hf_margctrl.trainers.base import GroupTrainer
from hf_margctrl.trainers.support.sampling import SamplingPlan, data_generator, reweighted, subsample


class RWYTrainer(GroupTrainer):
    """Draws each class equally often, with replacement."""

    method_name = "rwy"
    compute_loss = GroupTrainer.compute_loss

    def sampling_plan(self) -> SamplingPlan:
        return reweighted(self.train_rows.known_labels)


class RWGTrainer(GroupTrainer):
    """Draws each group equally often, with replacement."""

    method_name = "rwg"
    compute_loss = GroupTrainer.compute_loss

    def sampling_plan(self) -> SamplingPlan:
        return reweighted(self.training_groups())


class SUBYTrainer(GroupTrainer):
    """Cuts every class, once, to the size of the smallest."""

    method_name = "suby"
    compute_loss = GroupTrainer.compute_loss

    def sampling_plan(self) -> SamplingPlan:
        return SamplingPlan(subsample(self.train_rows.known_labels, data_generator(self.args)))


class SUBGTrainer(GroupTrainer):
    """Cuts every group, once, to the size of the smallest."""

    method_name = "subg"
    compute_loss = GroupTrainer.compute_loss

    def sampling_plan(self) -> SamplingPlan:
        return SamplingPlan(subsample(self.training_groups(), data_generator(self.args)))
