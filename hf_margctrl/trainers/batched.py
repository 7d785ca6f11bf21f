"""Many trainers of linear heads, run as one computation. Each ends as its own `train()` would have left it."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import count, islice
from typing import Any, cast

import numpy as np
import torch
from torch.optim.lr_scheduler import LambdaLR

from hf_margctrl.data.batches import Rows, VectorInputs
from hf_margctrl.errors import TrainingDiverged
from hf_margctrl.heads.stacked import (
    StackedLosses,
    as_one_logit,
    selection_scores,
    stacked_logits,
    stacked_predictions,
)
from hf_margctrl.models.vector import VectorClassifier
from hf_margctrl.trainers.base import GroupTrainer
from hf_margctrl.trainers.methods.margin import ERMTrainer
from hf_margctrl.trainers.support.sampling import EpochSampler

# What a method may override without changing the loop between `before_training` and `after_training`.
OUTSIDE_THE_LOOP = {"method_name", "check_data", "describe_run", "sampling_plan", "before_training", "after_training"}
# Their step is the learning rate times something that does not depend on it, weight by weight.
ELEMENTWISE_OPTIMISERS = (torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD)
# TrainingArguments that change the loop in ways that are not repeated here.
UNSUPPORTED_ARGUMENTS = (
    "auto_find_batch_size",
    "bf16",
    "bf16_full_eval",
    "dataloader_drop_last",
    "eval_delay",
    "eval_on_start",
    "fp16",
    "fp16_full_eval",
    "label_smoothing_factor",
    "report_to",
)


def has_plain_loop(trainer_class: type[GroupTrainer]) -> bool:
    """Whether a method trains on nothing but its declared loss, over the rows of its sampling plan."""
    subclasses = set(trainer_class.__mro__) - set(ERMTrainer.__mro__)
    overridden = {name for owner in subclasses for name in vars(owner) if hasattr(GroupTrainer, name)}
    return all(name in OUTSIDE_THE_LOOP or name.startswith("__") for name in overridden)


def is_linear_head(model: Any, rows: Rows) -> bool:
    return type(model) is VectorClassifier and not model.config.hidden_size and isinstance(rows.inputs, VectorInputs)


def can_batch(trainer: GroupTrainer) -> bool:
    arguments = trainer.args
    return (
        has_plain_loop(type(trainer))
        and is_linear_head(trainer.model, trainer.train_rows)
        and arguments.gradient_accumulation_steps == arguments.world_size == 1
        and not any(getattr(arguments, name) for name in UNSUPPORTED_ARGUMENTS)
        and type(trainer.create_optimizer()) in ELEMENTWISE_OPTIMISERS
        and isinstance(_scheduler(trainer, 1), LambdaLR)
    )


def _scheduler(trainer: GroupTrainer, n_steps: int) -> Any:
    scheduler = trainer.create_scheduler(n_steps)
    trainer.lr_scheduler = None  # or a later `train()` would take it for the user's own
    return scheduler


class Head:
    """One trainer's part in the computation. Its `before_training` has run, and it keeps its best weights."""

    def __init__(self, trainer: GroupTrainer) -> None:
        self.trainer, self.layer, self.best = trainer, trainer.model.classifier, trainer.checkpointed["best"]
        self.sampler = cast(EpochSampler, trainer.training_sampler())
        self.optimiser, arguments = trainer.create_optimizer(), trainer.args
        steps_per_epoch = math.ceil(len(self.sampler) / self.sampler.batch_size)
        by_epochs = math.ceil(arguments.num_train_epochs * steps_per_epoch)
        self.n_steps = arguments.max_steps if arguments.max_steps > 0 else by_epochs
        interval = {"steps": arguments.eval_steps, "epoch": steps_per_epoch}.get(arguments.eval_strategy.value, 0)
        self.evaluation_interval = math.ceil(interval * self.n_steps if interval < 1 else interval)
        self.error: TrainingDiverged | None = None
        self.seconds = 0.0

    @property
    def optimiser_options(self) -> dict[str, Any]:
        own = ("lr", "weight_decay", "decoupled_weight_decay")
        return {name: value for name, value in self.optimiser.defaults.items() if name not in own}

    @property
    def cohort(self) -> tuple[Any, ...]:
        """Equal for heads that see the same batches, and are scored after the same steps."""
        plan, trainer = self.sampler.plan, self.trainer
        order = plan.rows.tobytes(), None if plan.weights is None else plan.weights.tobytes(), self.sampler.seed
        data = id(trainer.train_rows), id(trainer.validation_rows)
        steps = self.sampler.batch_size, self.n_steps, self.evaluation_interval
        return order, data, steps, type(self.optimiser), str(self.optimiser_options), self.layer.bias.requires_grad

    def learning_rates(self) -> list[float]:
        share_at = _scheduler(self.trainer, self.n_steps).lr_lambdas[0]
        return [self.trainer.args.learning_rate * share_at(step) for step in range(self.n_steps)]


def train_together(heads: Sequence[Head]) -> Iterator[list[Head]]:
    """Yield each cohort once it is trained. A head that diverged has an `error`; `after_training` has not run."""
    cohorts = defaultdict(list)
    for head in heads:
        cohorts[head.cohort].append(head)
    for members in cohorts.values():
        started = time.monotonic()
        _Cohort(members).train()
        share = (time.monotonic() - started) / len(members)
        for head in members:
            head.seconds = share
        yield members


class _Cohort:
    """Tensors have one head on each index of their first axis."""

    def __init__(self, heads: list[Head]) -> None:
        self.heads, self.first = heads, heads[0]
        self.weight = torch.stack([head.layer.weight.detach() for head in heads])
        self.bias = torch.stack([head.layer.bias.detach() for head in heads])
        self.trained = [self.weight, self.bias] if self.first.layer.bias.requires_grad else [self.weight]
        as_tensor = partial(torch.tensor, device=self.weight.device, dtype=torch.float32)
        self.learning_rates = as_tensor([head.learning_rates() for head in heads])
        self.decay = as_tensor([head.trainer.args.weight_decay for head in heads]).view(-1, 1, 1)
        limits = [head.trainer.args.max_grad_norm for head in heads]
        self.norm_limits = as_tensor([limit if limit > 0 else math.inf for limit in limits]) if any(limits) else None
        # One optimiser has one learning rate. It steps from zero at a rate of 1, and each head scales its own part.
        self.directions = [torch.zeros_like(tensor) for tensor in self.trained]
        options = self.first.optimiser_options | {"lr": 1.0, "weight_decay": 0.0}
        self.optimiser = type(self.first.optimiser)(self.directions, **options)
        self.loss = StackedLosses([head.trainer.margin_loss for head in heads], self.weight)
        self.total_loss = as_tensor([0.0] * len(heads))

    def train(self) -> None:
        rows, n_steps, interval = self.first.trainer.train_rows, self.first.n_steps, self.first.evaluation_interval
        validation = self.first.trainer.validation_rows
        assert validation is not None
        inputs = validation.batch(np.arange(len(validation)), self.weight.device)["inputs"]
        for step, numbers in enumerate(islice(self._batches(), n_steps), start=1):
            labels = torch.from_numpy(rows.known_labels[numbers]).to(self.weight.device)
            gradients = self._gradients(rows.batch(numbers, self.weight.device)["inputs"], labels)
            self._step(gradients, self.learning_rates[:, step - 1])
            if step == n_steps or (interval and step % interval == 0):
                self._evaluate(step, validation, inputs, select=bool(interval))
            if all(head.error or head.best.out_of_patience for head in self.heads):
                break
        for index, head in enumerate(self.heads):
            head.trainer.model.load_state_dict(self._tensors(index))
            head.best.restore(head.trainer.model, head.best.rules[0])

    def _batches(self) -> Iterator[np.ndarray]:
        sampler = self.first.sampler
        for order in map(sampler.order, count()):
            yield from np.split(order, range(sampler.batch_size, len(order), sampler.batch_size))

    def _gradients(self, inputs: torch.Tensor, labels: torch.Tensor) -> list[torch.Tensor]:
        reduced = [as_one_logit(tensor).detach().requires_grad_() for tensor in (self.weight, self.bias)]
        losses = self.loss(stacked_logits(inputs, *reduced), labels)
        self.total_loss += losses.detach()
        gradients = torch.autograd.grad(losses.sum(), reduced[: len(self.trained)])
        return [torch.cat([-own, own], dim=1) if self.weight.shape[1] == 2 else own.contiguous() for own in gradients]

    def _step(self, gradients: list[torch.Tensor], rates: torch.Tensor) -> None:
        if self.norm_limits is not None:
            norms = torch.cat([gradient.flatten(1) for gradient in gradients], dim=1).norm(dim=1)
            for gradient in gradients:
                gradient *= _per_head((self.norm_limits / (norms + 1e-6)).clamp(max=1.0), gradient)
        if isinstance(self.optimiser, torch.optim.AdamW):
            self.weight *= 1 - _per_head(rates, self.weight) * self.decay
        else:
            gradients[0].addcmul_(self.weight, self.decay)
        for direction, gradient in zip(self.directions, gradients, strict=True):
            direction.zero_().grad = gradient
        self.optimiser.step()
        for tensor, direction in zip(self.trained, self.directions, strict=True):
            tensor.addcmul_(direction, _per_head(rates, tensor))

    def _evaluate(self, step: int, rows: Rows, inputs: torch.Tensor, select: bool) -> None:
        predictions, finite = stacked_predictions(inputs, self.weight, self.bias)
        finite &= self.total_loss.isfinite()
        scores = selection_scores(predictions, rows)
        for index, (head, is_finite) in enumerate(zip(self.heads, finite.tolist(), strict=True)):
            if head.error or head.best.out_of_patience:
                continue
            head.trainer.state.global_step = step
            if not is_finite:
                head.error = head.trainer.divergence("the loss or the logits are not finite")
            elif select:
                own = {rule: values[index] for rule, values in scores.items()}
                head.best.observe(step, own, partial(self._tensors, index))

    def _tensors(self, index: int) -> dict[str, torch.Tensor]:
        return {"classifier.weight": self.weight[index], "classifier.bias": self.bias[index]}


def _per_head(values: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    return values.view(-1, *[1] * (like.ndim - 1))
