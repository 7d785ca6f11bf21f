"""RUBi and LearnedMixin: the model trains in an ensemble with a biased one, and predicts alone."""

from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import nn

from hf_margctrl.losses.ensembles import learned_mixin_logits, rubi_logits
from hf_margctrl.losses.margin import class_logits
from hf_margctrl.models.biased import n_classes_of
from hf_margctrl.models.heads import find_head
from hf_margctrl.trainers.base import Inputs
from hf_margctrl.trainers.methods.two_models import TwoModelTrainer


class RUBiTrainer(TwoModelTrainer):
    """See `RUBiConfig`. The biased model trains alongside, on its own cross-entropy."""

    method_name = "rubi"

    def before_training(self, resuming: bool) -> None:
        super().before_training(resuming)
        n_features = find_head(self.biased_models[0]).weight.shape[1]
        self.mask = self.companion("mask", self.new_module(nn.Linear, n_features, n_classes_of(self.model)))

    def compute_loss(
        self, model: nn.Module, inputs: Inputs, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        if not model.training:
            return super().compute_loss(model, inputs, return_outputs)
        batch = self.unpack(inputs)
        [biased], labels = self.biased, batch.labels
        biased_outputs = biased(**batch.inputs)
        biased_loss = F.cross_entropy(class_logits(biased_outputs["logits"]), labels)
        biased.update(biased_loss, len(labels))

        outputs, logits, _ = self.main_pass(model, batch)
        mask = self.mask(biased_outputs["features"].detach())
        masked_loss = self.example_losses(rubi_logits(logits.detach(), mask), labels).mean()
        self.mask.update(masked_loss + F.cross_entropy(mask, labels), len(labels))
        loss = self.example_losses(rubi_logits(logits, mask.detach()), labels).mean()
        self.monitor.note(biased_loss=biased_loss, main_loss=loss, biased_grad_norm=biased.grad_norm)
        return (loss, outputs) if return_outputs else loss


class LearnedMixinTrainer(TwoModelTrainer):
    """See `LearnedMixinConfig`. With `pretrain_epochs=0`, give it a biased model that is already trained."""

    method_name = "learned-mixin"

    def before_training(self, resuming: bool) -> None:
        super().before_training(resuming)
        self.gate = self.companion("gate", self.new_module(nn.Linear, find_head(self.model).weight.shape[1], 1))

    def compute_loss(
        self, model: nn.Module, inputs: Inputs, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        if not model.training:
            return super().compute_loss(model, inputs, return_outputs)
        batch = self.unpack(inputs)
        [biased], labels = self.biased, batch.labels
        biased.network.eval()
        with torch.no_grad():
            biased_logits = class_logits(biased(**batch.inputs)["logits"])

        def ensemble_loss(logits: torch.Tensor, gate: torch.Tensor) -> torch.Tensor:
            joined, entropy = learned_mixin_logits(logits, biased_logits, gate)
            return (self.example_losses(joined, labels) + self.method_config.entropy_weight * entropy).mean()

        outputs, logits, features = self.main_pass(model, batch)
        gate = cast(nn.Linear, self.gate.network)
        # Copies, so that the model's gradient passes through the gate as it was before its own step.
        held = gate.weight.detach().clone(), gate.bias.detach().clone()
        self.gate.update(ensemble_loss(logits.detach(), gate(features.detach())), len(labels))
        loss = ensemble_loss(logits, F.linear(features, *held))
        self.monitor.note(biased_loss=F.cross_entropy(biased_logits, labels), main_loss=loss)
        return (loss, outputs) if return_outputs else loss
