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
from hf_margctrl.metrics.groups import selection_scores
from hf_margctrl.models.heads import head_of
from hf_margctrl.models.linear.fitting import GradientSteps, Objective, fit
from hf_margctrl.models.linear.stacked import StackedLosses, predicted_classes
from hf_margctrl.models.vector import VectorClassifier
from hf_margctrl.trainers.base import GroupTrainer
from hf_margctrl.trainers.methods.margin import MARGIN_TRAINERS
from hf_margctrl.trainers.support.sampling import EpochSampler

# What a method may override without changing the loop between `before_training` and `after_training`.
OUTSIDE_THE_LOOP = {"method_name", "check_data", "sampling_plan", "before_training", "after_training"}
DESCRIPTIONS = {"describe_run", "method_details", "rewrites_head", "has_second_model"}
# Their step is the learning rate times something that does not depend on it, weight by weight.
ELEMENTWISE_OPTIMISERS = (torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD)
# TrainingArguments that change the loop in ways that are not repeated here.
UNSUPPORTED_ARGUMENTS = (
    "auto_find_batch_size",
    "bf16_full_eval",
    "dataloader_drop_last",
    "eval_delay",
    "eval_on_start",
    "fp16_full_eval",
    "label_smoothing_factor",
    "report_to",
)


def has_plain_loop(trainer_class: type[GroupTrainer]) -> bool:
    """Whether a method trains on nothing but its declared loss, over the rows of its sampling plan."""
    owners = set(trainer_class.__mro__) - {*GroupTrainer.__mro__, *MARGIN_TRAINERS}
    overridden = {
        name
        for owner in owners
        for name, member in vars(owner).items()
        if getattr(GroupTrainer, name, member) is not member
    }
    return all(name.startswith("__") for name in overridden - OUTSIDE_THE_LOOP - DESCRIPTIONS)


def is_linear_head(model: Any, rows: Rows) -> bool:
    return type(model) is VectorClassifier and not model.config.hidden_size and isinstance(rows.inputs, VectorInputs)


def can_batch(trainer: GroupTrainer) -> bool:
    arguments = trainer.args
    return (
        has_plain_loop(type(trainer))
        and is_linear_head(trainer.model, trainer.train_rows)
        and arguments.gradient_accumulation_steps == arguments.world_size == 1
        and trainer.accelerator.mixed_precision == "no"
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
        per_head = ("lr", "weight_decay", "decoupled_weight_decay")
        return {name: value for name, value in self.optimiser.defaults.items() if name not in per_head}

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

    @property
    def has_stopped(self) -> bool:
        return bool(self.error or self.best.out_of_patience)

    def objectives(self, losses: StackedLosses) -> Iterator[Objective]:
        """One for each batch, epoch after epoch."""
        rows, size, device = self.trainer.train_rows, self.sampler.batch_size, self.layer.weight.device
        for order in map(self.sampler.order, count()):
            for numbers in np.split(order, range(size, len(order), size)):
                inputs, labels = rows.batch(numbers, device)["inputs"], torch.from_numpy(rows.known_labels[numbers])
                yield Objective(losses, inputs, labels.to(device), 1 / len(numbers), self.layer.bias.requires_grad)


def train_together(heads: Sequence[Head]) -> Iterator[list[Head]]:
    """Yield each cohort once it is trained. A head that diverged has an `error`; `after_training` has not run."""
    cohorts = defaultdict(list)
    for head in heads:
        cohorts[head.cohort].append(head)
    for members in cohorts.values():
        started = time.monotonic()
        _train_cohort(members)
        share = (time.monotonic() - started) / len(members)
        for head in members:
            head.seconds = share
        yield members


def _train_cohort(heads: list[Head]) -> None:
    first, start = heads[0], torch.stack([head_of(head.trainer.model) for head in heads])
    rows, interval = cast(Rows, first.trainer.validation_rows), first.evaluation_interval
    inputs = rows.batch(np.arange(len(rows)), start.device)["inputs"]

    def evaluate(step: int, stacked: torch.Tensor) -> bool:
        if step < first.n_steps and (not interval or step % interval):
            return False
        predictions = predicted_classes(stacked, inputs)
        scores = selection_scores(predictions == rows.known_labels, rows.known_labels, rows.attributes)
        for index, head in enumerate(heads):
            if head.has_stopped:
                continue
            head.trainer.state.global_step = step
            if predictions[index].min() < 0:
                head.error = head.trainer.divergence("the loss or the logits are not finite")
            elif interval:
                of_head = {rule: float(values[index]) for rule, values in scores.items()}
                head.best.observe(step, of_head, partial(_as_state, stacked[index]))
        return all(head.has_stopped for head in heads)

    limits = [head.trainer.args.max_grad_norm for head in heads]
    rule = GradientSteps(
        start,
        rates=start.new_tensor([head.learning_rates() for head in heads]).T,
        norm_limits=start.new_tensor([limit if limit > 0 else math.inf for limit in limits]) if any(limits) else None,
        decay=start.new_tensor([head.trainer.args.weight_decay for head in heads]),
        optimiser=partial(cast(Any, type(first.optimiser)), **first.optimiser_options),
    )
    objectives = first.objectives(StackedLosses([head.trainer.margin_loss for head in heads], start))
    for head, fitted in zip(heads, fit(start, islice(objectives, first.n_steps), rule, evaluate), strict=True):
        head.trainer.model.load_state_dict(_as_state(fitted))
        head.best.restore(head.trainer.model, head.best.rules[0])


def _as_state(head: torch.Tensor) -> dict[str, torch.Tensor]:
    return {"classifier.weight": head[:, :-1], "classifier.bias": head[:, -1]}
