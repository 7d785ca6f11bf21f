"""The trainer that every method extends."""

import copy
import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

import torch
from torch import nn
from transformers.modeling_outputs import SequenceClassifierOutput

from hf_margctrl.data.batches import ROW, Rows
from hf_margctrl.errors import InputError
from hf_margctrl.losses.configured import ConfiguredLoss
from hf_margctrl.methods import METHODS
from hf_margctrl.methods.declaration import MethodConfig, Regime
from hf_margctrl.methods.margin import ERMConfig
from hf_margctrl.metrics.attributes import GroupMode
from hf_margctrl.metrics.groups import SELECTION_METRICS
from hf_margctrl.models.heads import logits_of
from hf_margctrl.trainers.support.checkpoints import SaveAfterEpochEvaluation, is_whole, last_whole_checkpoint
from hf_margctrl.trainers.support.description import describe_run
from hf_margctrl.trainers.support.schedules import add_drops
from hf_margctrl.trainers.support.search import SearchesHyperparameters
from hf_margctrl.trainers.support.selection import BestWeights, History, changing_tensors

logger = logging.getLogger(__name__)


@dataclass
class Batch:
    inputs: dict[str, Any]  # for the model's forward
    labels: torch.Tensor
    rows: torch.Tensor | None  # numbers in `train_rows`; a streamed dataset has none


class GroupTrainer(SearchesHyperparameters):
    """A `Trainer` that knows groups. It takes all of `Trainer`'s arguments, and:

    method_config: the method's hyperparameters.
    loss_config: for a procedure such as DFR, the config of the margin loss that it trains with.
    group_columns, group_mode: the columns whose values, crossed with the label, define groups.
    balance: draw each class, or each group, equally often in training.
    select: the rule by which `load_best_model_at_end` picks a checkpoint. Worst-group where the validation data has
        groups, and label-balanced where it does not.

    A method overrides some of `training_loss`, `sampling_plan`, `before_training` and `after_training`, and puts
    whatever must survive a resume into `checkpointed`.
    """

    method_name: ClassVar[str]
    supports_label_smoothing: ClassVar[bool] = False
    lr_drops: Sequence[float] = ()  # shares of training at which the learning rate is divided by 10
    resumed_checkpoint: Path | None = None  # known by the time of `before_training`

    def __init__(
        self,
        *args: Any,
        method_config: MethodConfig | None = None,
        loss_config: MethodConfig | None = None,
        group_columns: str | Sequence[str] | None = None,
        group_mode: GroupMode = "intersection",
        balance: Literal["none", "class", "group"] = "none",
        select: str | None = None,
        **kwargs: Any,
    ) -> None:
        self.method = METHODS[self.method_name]
        self.method_config: Any = method_config or self.method.config()
        if not isinstance(self.method_config, self.method.config):
            expected, given = self.method.config.__name__, type(self.method_config).__name__
            raise InputError(f"{type(self).__name__} takes a method_config of type {expected}, not {given}.")
        self.group_columns = [group_columns] if isinstance(group_columns, str) else list(group_columns or [])
        self.group_mode, self.balance = group_mode, balance
        self._rows: dict[int, tuple[Any, Rows]] = {}
        self.history, self.group_tables = History(), {}
        # Objects with `state_dict` and `load_state_dict`, saved in each checkpoint under these names.
        self.checkpointed: dict[str, Any] = {"history": self.history}
        self._accumulated_rows = 0
        super().__init__(*args, **kwargs)
        # Our losses are means. Without this, models whose forward takes **kwargs are not scaled for accumulation.
        self.model_accepts_loss_kwargs = False
        self.label_names = ["labels"]
        self.class_names = self.find_class_names()
        margin_config = self.method_config if self.method.loss_function else loss_config or ERMConfig()
        self.margin_loss = ConfiguredLoss(margin_config, self.class_names)
        self._check_loss_arguments(loss_config)
        self.check_data()
        self.select = self.selection_rule(select)
        self._select_checkpoints(explicit=select is not None)
        self.add_callback(SaveAfterEpochEvaluation())

    # What a method overrides.

    def training_loss(self, model: nn.Module, batch: Batch) -> tuple[torch.Tensor, Any]:
        """The mean loss of a training batch, and the model's outputs."""
        outputs = model(**batch.inputs)
        return self.example_losses(logits_of(outputs), batch.labels).mean(), outputs

    def example_losses(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return self.margin_loss(logits, labels)

    @classmethod
    def check_plan(cls, model: nn.Module, method_config: Any, regime: Regime) -> None:
        """The commands call this before their long work, to refuse a model that the method cannot train."""

    def before_training(self, resuming: bool) -> None:
        """Runs at the start of `train`, before any checkpoint is loaded."""

    def after_training(self) -> None:
        """Runs at the end of `train`, on the selected weights."""

    def describe_run(self) -> dict[str, Any]:
        """The part of `results.json` that a trainer knows."""
        return describe_run(self)

    # Trainer's public hooks.

    def floating_point_ops(self, inputs: dict[str, Any]) -> int:
        # Trainer's estimate walks the whole model at every step, which takes as long as a small model's step.
        return 0 if isinstance(self.train_dataset, Rows) else super().floating_point_ops(inputs)

    def train(self, resume_from_checkpoint: str | Path | bool | None = None, *args: Any, **kwargs: Any) -> Any:
        """As in `Trainer`, but `resume_from_checkpoint=True` takes the last whole checkpoint, or starts afresh."""
        checkpoint = resume_from_checkpoint or None
        if checkpoint is True:
            checkpoint = last_whole_checkpoint(self.args.output_dir)
        elif checkpoint and not is_whole(Path(checkpoint)):
            raise InputError(f"{checkpoint} is not a whole checkpoint. Resume with True to use the last whole one.")
        self.history.curves = {}
        self.resumed_checkpoint = Path(checkpoint) if checkpoint else None
        if (trial := args[0] if args else kwargs.get("trial")) is not None:
            self.begin_trial(trial)
        self.before_training(resuming=bool(resume_from_checkpoint))
        output = super().train(checkpoint and str(checkpoint), *args, **kwargs)
        self.after_training()
        if trial is not None:
            self.end_trial()
        return output

    def create_scheduler(self, num_training_steps: int, optimizer: Any = None) -> Any:
        if self.lr_scheduler is None:
            add_drops(super().create_scheduler(num_training_steps, optimizer), self.lr_drops, num_training_steps)
        return self.lr_scheduler

    def get_batch_samples(self, epoch_iterator: Iterator[Any], num_batches: int, device: Any) -> tuple[list[Any], Any]:
        batches, _ = super().get_batch_samples(epoch_iterator, num_batches, device)
        self._accumulated_rows = sum(len(batch["labels"]) for batch in batches) if len(batches) > 1 else 0
        return batches, None

    def training_step(self, model: nn.Module, inputs: dict[str, Any], num_items_in_batch: Any = None) -> torch.Tensor:
        if isinstance(self.train_dataset, Rows):
            noise = (self.args.seed << 32) + self.state.global_step
            inputs = self.train_dataset.inputs.finish(self.on_device(inputs), noise)
        loss = super().training_step(model, inputs, num_items_in_batch)
        if self.accelerator.sync_gradients:
            self._accumulated_rows = 0
        return loss

    def compute_loss(
        self, model: nn.Module, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        hidden = (ROW, "labels", *self.group_columns)
        batch = Batch(
            {key: inputs[key] for key in inputs if key not in hidden},
            inputs["labels"].long().flatten(),
            inputs.get(ROW),
        )
        if self.evaluated_rows is None:
            hold_frozen_statistics(self.model)
            loss, outputs = self.training_loss(model, batch)
            if self._accumulated_rows:
                # Trainer averages the accumulated batches, which is right only when they are equally large.
                loss = loss * (len(batch.labels) * self.current_gradient_accumulation_steps / self._accumulated_rows)
        else:
            loss, outputs = GroupTrainer.training_loss(self, model, batch)
        if not return_outputs:
            return loss
        return loss, outputs if isinstance(outputs, dict) else SequenceClassifierOutput(logits=logits_of(outputs))

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        super().log(logs, start_time)
        # Under fp16 the scaler skips a step that overflows, so one such loss is not yet a divergence.
        if not math.isfinite(logs.get("loss", 0.0)) and not self.args.fp16:
            raise self.divergence("the loss is not finite")

    # Checkpoints.

    def before_checkpoint(self) -> None:
        if not torch.stack([tensor.isfinite().all().cpu() for tensor in changing_tensors(self.model).values()]).all():
            raise self.divergence("the weights are not finite")

    def checkpoint_state(self) -> dict[str, Any]:
        return {name: owner.state_dict() for name, owner in self.checkpointed.items()}

    def restore_checkpoint_state(self, state: dict[str, Any]) -> None:
        for name, owner in self.checkpointed.items():
            if name in state:
                owner.load_state_dict(state[name])

    def keep_best_weights(self, rules: Sequence[str] | None = None, patience: int | None = None) -> BestWeights:
        """Select in memory, which needs no checkpoint at each evaluation and can follow several rules at once."""
        best = self.checkpointed["best"] = BestWeights(rules or [self.select], patience)
        self.add_callback(best)
        return best

    def stopped_early(self) -> bool:
        at_the_end = 0 < self.state.max_steps <= self.state.global_step
        return at_the_end or (
            self.state.global_step > 0 and getattr(self.checkpointed.get("best"), "out_of_patience", False)
        )

    def _check_loss_arguments(self, loss_config: MethodConfig | None) -> None:
        name = type(self).__name__
        if loss_config and self.method.loss_function:
            raise InputError(f"{name} is itself a loss. Give its hyperparameters as method_config, not loss_config.")
        if self.compute_loss_func or (self.args.label_smoothing_factor and not self.supports_label_smoothing):
            raise InputError(f"{name} has its own loss. Remove compute_loss_func and label_smoothing_factor.")

    def _select_checkpoints(self, explicit: bool) -> None:
        """`Trainer` falls back on "loss", which margin control raises on purpose. "eval_loss" still asks for it."""
        if self.args.load_best_model_at_end and (explicit or self.args.metric_for_best_model == "loss"):
            self.args = copy.copy(self.args)
            first = f"{next(iter(self.eval_dataset))}_" if isinstance(self.eval_dataset, dict) else ""
            self.args.metric_for_best_model = f"eval_{first}{SELECTION_METRICS[self.select]}"
            self.args.greater_is_better = True
            logger.info("The best checkpoint is chosen by validation %s accuracy.", self.select)


def hold_frozen_statistics(model: nn.Module) -> None:
    """An adapter does not store BatchNorm statistics, so those of frozen layers must not move."""
    if hasattr(model, "peft_config"):
        for module in model.modules():
            if hasattr(module, "running_mean") and not any(weight.requires_grad for weight in module.parameters()):
                module.eval()
