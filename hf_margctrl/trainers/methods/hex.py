"""HEX (Wang et al. 2019): the logits that an image's texture explains are projected out while training."""

from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import nn
from transformers import TrainerCallback

from hf_margctrl.errors import InputError
from hf_margctrl.losses.ensembles import projected_out
from hf_margctrl.methods.declaration import MethodConfig, Regime
from hf_margctrl.models.biased import input_kind, n_classes_of
from hf_margctrl.models.cooccurrence import GreyLevelCooccurrence
from hf_margctrl.models.heads import Head, find_head
from hf_margctrl.trainers.base import Inputs
from hf_margctrl.trainers.methods.two_models import BiasedSideTrainer

NORM_MOMENTUM = 0.1
# Of the mean norm: without it, a feature that is almost always zero would get an enormous weight.
NORM_FLOOR = 1e-3


class TextureBranch(nn.Module, TrainerCallback):
    """The texture feature, and the one head that reads it together with the model's features.

    That head sees columns of unit length over the batch. A saved model must not depend on its batch, so after each
    step the running lengths are folded into the model's own head.
    """

    running_norms: torch.Tensor

    def __init__(self, head: Head, n_classes: int, config: Any) -> None:
        super().__init__()
        n_features = head.weight.shape[1]
        self.texture = GreyLevelCooccurrence(config.grey_levels, config.texture_features)
        self.head = nn.Linear(n_features + config.texture_features, n_classes, bias=head.bias is not None)
        self.register_buffer("running_norms", torch.zeros(n_features))

    @torch.no_grad()
    def follow(self, features: torch.Tensor, is_first: bool) -> None:
        self.running_norms.lerp_(_column_norms(features), 1.0 if is_first else NORM_MOMENTUM)

    @torch.no_grad()
    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        head = find_head(kwargs["model"])
        weight = self.head.weight[:, : len(self.running_norms)] / self.running_norms
        for target, values in ((head.weight, weight), (head.bias, self.head.bias)):
            if target is not None:
                target.copy_((values[1:] - values[:1] if len(target) == 1 else values).view_as(target))


class HEXTrainer(BiasedSideTrainer):
    """See `HEXConfig`. For images; the projection is over the batch of all processes."""

    method_name = "hex"
    rewrites_head = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        _refuse_other_inputs(self.model)
        if self.total_batch_size <= n_classes_of(self.model):
            raise InputError(
                f"HEX's projection leaves nothing of a batch with no more rows than the {n_classes_of(self.model)} "
                "classes. Raise per_device_train_batch_size; gradient accumulation does not count."
            )

    @classmethod
    def check_plan(cls, model: nn.Module, method_config: MethodConfig, regime: Regime) -> None:
        super().check_plan(model, method_config, regime)
        _refuse_other_inputs(model)

    def before_training(self, resuming: bool) -> None:
        super().before_training(resuming)
        branch = self.new_module(TextureBranch, find_head(self.model), n_classes_of(self.model), self.method_config)
        self.branch = self.companion("texture", branch)
        self.pop_callback(TextureBranch)
        self.add_callback(branch)

    def compute_loss(
        self, model: nn.Module, inputs: Inputs, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        if not model.training:
            return super().compute_loss(model, inputs, return_outputs)
        batch = self.unpack(inputs)
        branch = cast(TextureBranch, self.branch.network)
        outputs, own_logits, features = self.main_pass(model, batch)
        features, labels = self.whole_batch(features), self.whole_batch(batch.labels)
        branch.follow(features, is_first=self.state.global_step == 0)
        texture = self.whole_batch(branch.texture(batch.inputs["pixel_values"]))
        features, texture = features / _column_norms(features), texture / _column_norms(texture)

        def projected_loss(features: torch.Tensor, texture: torch.Tensor, *head: torch.Tensor) -> torch.Tensor:
            both = F.linear(torch.cat([features, texture], dim=1), *head)
            texture_alone = F.linear(F.pad(texture, (features.shape[1], 0)), *head)
            return self.example_losses(projected_out(both, texture_alone, self.method_config.ridge), labels).mean()

        held = [weight.detach().clone() for weight in branch.head.parameters()]
        self.branch.update(projected_loss(features.detach(), texture, *branch.head.parameters()), len(batch.labels))
        loss = projected_loss(features, texture.detach(), *held)
        self.monitor.note(main_loss=loss, biased_grad_norm=self.branch.grad_norm)
        # Several processes wait for a gradient of every weight, the model's own head included.
        loss = loss + 0 * own_logits.sum()
        return (loss, outputs) if return_outputs else loss


def _column_norms(features: torch.Tensor) -> torch.Tensor:
    norms = torch.linalg.vector_norm(features, dim=0)
    return norms + NORM_FLOOR * norms.mean().detach() + 1e-12


def _refuse_other_inputs(model: nn.Module) -> None:
    if input_kind(model) != "image":
        raise InputError("HEX removes the texture of images, which this model does not read. Choose rebias or rubi.")
