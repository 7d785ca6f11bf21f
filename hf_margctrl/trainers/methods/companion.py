"""A second network that trains beside a trainer's model, and is never part of it."""

import copy
import inspect
from contextlib import nullcontext
from typing import Any

import torch
from accelerate.utils import broadcast, convert_to_fp32
from torch import nn
from transformers import TrainerCallback, get_scheduler, set_seed

from hf_margctrl.compat import drop_autocast_wrapper
from hf_margctrl.models.biased import WithFeatures
from hf_margctrl.trainers.base import GroupTrainer, hold_frozen_statistics
from hf_margctrl.trainers.compat import mark_as_unprepared
from hf_margctrl.trainers.support.features import uncompiled
from hf_margctrl.trainers.support.schedules import add_drops
from hf_margctrl.trainers.support.selection import changing_tensors

SCHEDULES_THAT_NEED_A_METRIC = ("reduce_lr_on_plateau", "greedy")
STEPPED_PARTS = ("optimizer", "scheduler", "scaler")


def copy_of(model: nn.Module) -> nn.Module:
    model = copy.deepcopy(model)
    drop_autocast_wrapper(model)
    mark_as_unprepared(model)
    return model


def copy_of_initial_model(trainer: GroupTrainer) -> nn.Module:
    """The model with which a `train` that starts now would begin."""
    if trainer.model_init is None:
        return copy_of(trainer.model)
    set_seed(trainer.args.seed)
    return trainer.call_model_init()


def optimiser_like(optimiser: Any) -> tuple[type, dict[str, Any]]:
    """The class and options with which to make such an optimiser for other parameters."""
    optimiser = getattr(optimiser, "optimizer", optimiser)
    accepted = inspect.signature(type(optimiser)).parameters
    options = {name: value for name, value in optimiser.defaults.items() if name in accepted}
    if "weight_decay" in options:
        options["weight_decay"] = max(group["weight_decay"] for group in optimiser.param_groups)
    return type(optimiser), options


class Companion(TrainerCallback):
    """Make one in `before_training`. In `compute_loss`, call it for its outputs and `update` it with its own loss.

    It gets an optimiser and a schedule like the model's, and is stored in checkpoints under `name`. The learning rate
    and the clipping norm are the run's unless given.
    """

    def __init__(
        self,
        trainer: GroupTrainer,
        name: str,
        network: nn.Module,
        *,
        learning_rate: float | None = None,
        max_grad_norm: float | None = None,
    ) -> None:
        self.trainer, self.network = trainer, network.to(trainer.args.device)
        self.learning_rate, self.max_grad_norm = learning_rate, max_grad_norm
        self.grad_norm = torch.zeros((), device=trainer.args.device)  # of the latest step, before clipping
        self._weights = [weight for weight in network.parameters() if weight.requires_grad]
        self._accumulated = 0.0
        self._stored: dict[str, Any] | None = None
        if trainer.args.world_size > 1:
            for tensor in changing_tensors(network).values():
                tensor.copy_(broadcast(tensor.contiguous()))
        if name in trainer.checkpointed:
            trainer.remove_callback(trainer.checkpointed[name])
        trainer.checkpointed[name] = self
        # Not `add_callback`, which warns about a second callback of one class.
        trainer.callback_handler.callbacks.append(self)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """The network's outputs in float32, computed in the run's precision."""
        records_features = isinstance(self.network, WithFeatures)
        with self.trainer.accelerator.autocast(), uncompiled() if records_features else nullcontext():
            return convert_to_fp32(self.network(*args, **kwargs))

    def update(self, loss: torch.Tensor, n_rows: int) -> None:
        """Learn from the mean loss of a batch. Only this network's weights receive its gradient.

        The step is taken at once or, under accumulation, at the last batch of the model's step. So outputs from before
        this call give simultaneous updates, and outputs from after it give alternating ones.
        """
        share = n_rows / self.trainer.args.train_batch_size
        self.scaler.scale(loss * share).backward(inputs=self._weights)
        self._accumulated += share
        if self.trainer.accelerator.sync_gradients:
            self._step()

    def _step(self) -> None:
        gradients = [weight.grad for weight in self._weights if weight.grad is not None]
        if self._accumulated != 1:
            for gradient in gradients:
                gradient /= self._accumulated
        if self.trainer.args.world_size > 1:
            statistics = [buffer for name, buffer in self.network.named_buffers() if ".running_" in f".{name}"]
            self._average_over_processes(gradients + statistics)
        self.scaler.unscale_(self.optimizer)
        limit = self.trainer.args.max_grad_norm if self.max_grad_norm is None else self.max_grad_norm
        self.grad_norm = nn.utils.get_total_norm(gradients)
        if limit > 0:
            nn.utils.clip_grads_with_norm_(self._weights, limit, self.grad_norm)
        scale = self.scaler.get_scale()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        if self.scaler.get_scale() >= scale:  # or the step overflowed, and was skipped
            self.scheduler.step()
        self.optimizer.zero_grad()
        self._accumulated = 0.0

    def _average_over_processes(self, tensors: list[torch.Tensor]) -> None:
        joined = self.trainer.accelerator.reduce(torch.cat([tensor.flatten() for tensor in tensors]), "mean")
        for tensor, mean in zip(tensors, joined.split([tensor.numel() for tensor in tensors]), strict=True):
            # Through `data`, or a graph that has used BatchNorm's statistics would refuse its backward pass.
            tensor.data.copy_(mean.view(tensor.shape))

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Only now are the model's optimiser and the number of steps known."""
        optimiser, options = optimiser_like(self.trainer.optimizer)
        if self.learning_rate is not None:
            options["lr"] = self.learning_rate
        decayed = set(self.trainer.get_decay_parameter_names(self.network))
        trained = [(name, weight) for name, weight in self.network.named_parameters() if weight.requires_grad]
        groups = [
            {"params": [weight for name, weight in trained if name in decayed]},
            {"params": [weight for name, weight in trained if name not in decayed], "weight_decay": 0.0},
        ]
        self.optimizer = optimiser(groups, **options)
        constant = args.lr_scheduler_type in SCHEDULES_THAT_NEED_A_METRIC
        self.scheduler = get_scheduler(
            "constant" if constant else args.lr_scheduler_type,
            self.optimizer,
            num_warmup_steps=args.get_warmup_steps(state.max_steps),
            num_training_steps=state.max_steps,
            scheduler_specific_kwargs=None if constant else args.lr_scheduler_kwargs,
        )
        add_drops(self.scheduler, self.trainer.lr_drops, state.max_steps)
        self.scaler = torch.amp.GradScaler(args.device.type, enabled=self.trainer.uses_fp16)
        if self._stored:
            for part in STEPPED_PARTS:
                getattr(self, part).load_state_dict(self._stored[part])
            self._stored = None
        self.network.train()
        hold_frozen_statistics(self.network)

    def state_dict(self) -> dict[str, Any]:
        stepped = {part: getattr(self, part).state_dict() for part in STEPPED_PARTS}
        return {"network": changing_tensors(self.network)} | stepped

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"], strict=False)
        self._stored = state
