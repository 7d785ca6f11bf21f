"""ReBias (Bahng et al. 2020): the model's features flee from a biased model's, which pursue them."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from hf_margctrl.errors import InputError
from hf_margctrl.losses.hsic import FEWEST_ROWS, gaussian_kernel, hsic_weights
from hf_margctrl.losses.margin import class_logits
from hf_margctrl.models.heads import trains_features
from hf_margctrl.trainers.base import Batch, Inputs
from hf_margctrl.trainers.methods.companion import Companion
from hf_margctrl.trainers.methods.two_models import TwoModelTrainer


class ReBiasTrainer(TwoModelTrainer):
    """See `ReBiasConfig`. `biased_model` may also be a list, whose HSIC terms are added.

    HSIC is taken over the batch of all processes. Gradient accumulation does not make that batch larger.
    """

    method_name = "rebias"
    takes_several = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._unbiased = self.method_config.estimator == "unbiased"
        if self.total_batch_size < FEWEST_ROWS[self._unbiased]:
            raise InputError(
                f"HSIC compares the rows of a batch, and needs at least {FEWEST_ROWS[self._unbiased]}. Raise "
                "per_device_train_batch_size; gradient accumulation does not count."
            )
        if not trains_features(self.model):
            raise InputError("ReBias changes a model's features, but only this one's head is trained. Unfreeze more.")

    def kernel(self, features: torch.Tensor, side: str) -> tuple[torch.Tensor, torch.Tensor | float]:
        """The kernel matrix of the whole batch and its width. `side` is "main" or "biased"."""
        return gaussian_kernel(self.whole_batch(features), self.method_config.kernel_width)

    def compute_loss(
        self, model: nn.Module, inputs: Inputs, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        if not model.training:
            return super().compute_loss(model, inputs, return_outputs)
        batch = self.unpack(inputs)
        # The biased models' steps leave the main model as it is, so one pass of it serves both updates.
        outputs, logits, features = self.main_pass(model, batch)
        kernel, width = self.kernel(features, "main")
        weights = hsic_weights(kernel, self._unbiased)
        kernels, parts = zip(*(self._pursue(biased, weights.detach(), batch) for biased in self.biased), strict=True)
        hsic = (weights * sum(kernels[1:], kernels[0])).sum()
        main_loss = self.example_losses(logits, batch.labels).mean()
        noted: dict[str, Any] = {"feature_scale": _scale(features), "main_loss": main_loss, "kernel_width": width}
        noted |= {name: sum(part[name] for part in parts) / len(parts) for name in parts[0]} | {"hsic": hsic}
        gradient = noted.pop("biased_grad_norm")
        self.monitor.note(
            **{name: value for name, value in noted.items() if torch.is_tensor(value)}, biased_grad_norm=gradient
        )
        loss = main_loss + self.method_config.hsic_weight * hsic
        return (loss, outputs) if return_outputs else loss

    def _pursue(self, biased: Companion, weights: torch.Tensor, batch: Batch) -> tuple[torch.Tensor, dict[str, Any]]:
        """Update one biased model. Returns the kernel of its features after that, and what to log."""
        outputs = biased(**batch.inputs)
        kernel, width = self.kernel(outputs["features"], "biased")
        loss = F.cross_entropy(class_logits(outputs["logits"]), batch.labels)
        biased.update(loss - self.method_config.biased_hsic_weight * (weights * kernel).sum(), len(batch.labels))
        if self.accelerator.sync_gradients:
            with torch.no_grad():
                kernel, _ = self.kernel(biased(**batch.inputs)["features"], "biased")
        return kernel.detach(), {
            "biased_feature_scale": _scale(outputs["features"]),
            "biased_loss": loss.detach(),
            "biased_kernel_width": width,
            "biased_grad_norm": biased.grad_norm,
        }


def _scale(features: torch.Tensor) -> torch.Tensor:
    """The root mean squared distance of the rows from their centre, to compare with the kernel's width."""
    return features.detach().var(dim=0, correction=0).sum().sqrt()
