"""Learning from Failure: a biased network's difficulties weight the model's loss."""

from typing import Any

from torch import nn

from hf_margctrl.losses.lff import generalised_cross_entropy, relative_difficulty
from hf_margctrl.losses.margin import log_loss, margins_of
from hf_margctrl.models.heads import logits_of
from hf_margctrl.trainers.base import GroupTrainer, Inputs
from hf_margctrl.trainers.methods.companion import Companion, copy_of_initial_model


class LfFTrainer(GroupTrainer):
    """Trains a copy of the model to be biased, and upweights the rows on which that copy fails. See `LfFConfig`."""

    method_name = "lff"
    has_second_model = True

    def before_training(self, resuming: bool) -> None:
        super().before_training(resuming)
        self.biased = Companion(self, "biased", copy_of_initial_model(self))

    def compute_loss(
        self, model: nn.Module, inputs: Inputs, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        if not model.training:
            return super().compute_loss(model, inputs, return_outputs)
        batch = self.unpack(inputs)
        biased = log_loss(margins_of(logits_of(self.biased(**batch.inputs)), batch.labels))
        # Its backward pass comes first, so that only one network's activations are in memory at a time.
        self.biased.update(generalised_cross_entropy(biased, self.method_config.amplification).mean(), len(biased))
        outputs = model(**batch.inputs)
        logits = logits_of(outputs)
        weights = relative_difficulty(biased, log_loss(margins_of(logits, batch.labels)))
        loss = (weights * self.example_losses(logits, batch.labels)).mean()
        return (loss, outputs) if return_outputs else loss
