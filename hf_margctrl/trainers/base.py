"""The trainer that every method extends."""

import copy
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar, Literal, cast

import numpy as np
import torch
from torch import nn
from transformers.modeling_outputs import SequenceClassifierOutput

from hf_margctrl.data.batches import ROW, Rows
from hf_margctrl.errors import InputError
from hf_margctrl.losses.configured import ConfiguredLoss
from hf_margctrl.losses.margin import class_logits
from hf_margctrl.methods.declaration import MethodConfig, Regime
from hf_margctrl.methods.margin import ERMConfig
from hf_margctrl.methods.users import method_of
from hf_margctrl.metrics.attributes import GroupMode
from hf_margctrl.metrics.cells import ANSWERS, MISSING_CELL
from hf_margctrl.metrics.groups import SELECTION_METRICS, GroupKey, Groups
from hf_margctrl.metrics.logits import per_class
from hf_margctrl.models.adapters import is_adapter
from hf_margctrl.models.heads import compares, has_several_labels, logits_of
from hf_margctrl.models.vector import VectorClassifier
from hf_margctrl.results.predictions import SplitPredictions
from hf_margctrl.trainers.compat import HookedTrainer, mark_as_unprepared, use_one_gpu
from hf_margctrl.trainers.support.checkpoints import SaveAfterEpochEvaluation, is_whole, last_whole_checkpoint
from hf_margctrl.trainers.support.description import describe_run
from hf_margctrl.trainers.support.evaluation import Evaluator
from hf_margctrl.trainers.support.grouped_data import GroupedData
from hf_margctrl.trainers.support.label_cells import LabelCells
from hf_margctrl.trainers.support.pushing import HubPusher, destination_of
from hf_margctrl.trainers.support.sampling import SamplingPlan
from hf_margctrl.trainers.support.schedules import add_drops
from hf_margctrl.trainers.support.search import TrialSetup
from hf_margctrl.trainers.support.selection import BestWeights, History
from hf_margctrl.trainers.support.sharding import check_sharding

logger = logging.getLogger(__name__)


@dataclass
class Batch:
    inputs: dict[str, Any]  # for the model's forward
    labels: torch.Tensor
    rows: torch.Tensor | None  # numbers in `train_rows`; a streamed dataset has none


Inputs = dict[str, Any]  # a batch as `Trainer` passes it: the model's arguments, and `labels`


class GroupTrainer(HookedTrainer):
    """A `Trainer` that knows groups. It takes all of `Trainer`'s arguments, and:

    method_config: the method's hyperparameters.
    loss_config: for a procedure such as DFR, the config of the margin loss that it trains with.
    group_columns, group_mode: the columns whose values, crossed with the label, define groups.
    balance: draw each class, or each group, equally often in training.
    select: the rule by which `load_best_model_at_end` picks a checkpoint. Worst-group where the validation data has
        groups, and label-balanced where it does not.

    A method overrides `compute_loss` or `example_losses`, and perhaps `sampling_plan`, `before_training` and
    `after_training`. It puts whatever must survive a resume into `checkpointed`. Its class attributes that are numbers,
    strings or booleans are its hyperparameters, and can be given as keywords.
    """

    method_name: ClassVar[str] = "erm"
    supports_label_smoothing: ClassVar[bool] = False
    rewrites_head: ClassVar[bool] = False  # this and the next decide whether the model may be sharded
    has_second_model: ClassVar[bool] = False
    lr_drops: Sequence[float] = ()  # shares of training at which the learning rate is divided by 10
    # False where the trainer's model is only a part, such as the head of a frozen backbone, that nobody could load.
    pushes_model_in_progress = True
    # True where what follows training, such as a refit or the final scores, must see the model as it is saved.
    ends_in_full_precision = False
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
        self.method = method_of(cast(Any, type(self)))
        self.method_config: Any = self._configured(method_config, kwargs)
        self.group_columns = [group_columns] if isinstance(group_columns, str) else list(group_columns or [])
        self.group_mode, self.balance = group_mode, balance
        self.grouped_data, self.evaluator = GroupedData(self), Evaluator(self)
        self.hub_pusher, self.trial_setup = HubPusher(self), TrialSetup(self)
        self.history = History()
        self.group_tables: dict[str, dict[str, Any]] = {}  # the latest of each metric prefix
        self.checkpointed = {"history": self.history}
        self._accumulated_rows = 0
        self._rows_in_step: torch.Tensor | None = None
        self._train_sizes: dict[GroupKey, int] | None = None
        super().__init__(*args, **kwargs)
        # Our losses are means. Without this, models whose forward takes **kwargs are not scaled for accumulation.
        self.model_accepts_loss_kwargs = False
        self.label_names = ["labels"]
        self.is_multi_label = has_several_labels(self.model)
        self.class_names = self.grouped_data.class_names()
        margin_config = self.method_config if self.method.loss_function else loss_config or ERMConfig()
        self.margin_loss = ConfiguredLoss(margin_config, ANSWERS if self.is_multi_label else self.class_names)
        self._check_loss_arguments(loss_config)
        check_sharding(self)
        self.check_data()
        self.select = self.grouped_data.selection_rule(select)
        self._select_checkpoints(explicit=select is not None)
        self.add_callback(SaveAfterEpochEvaluation())

    # What a method overrides.

    def compute_loss(
        self, model: nn.Module, inputs: Inputs, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        """As in `Trainer`: the mean loss of a batch. `inputs` has the model's arguments and `labels`, and no group."""
        batch = self.unpack(inputs)
        outputs = model(**batch.inputs)
        if self.is_multi_label and self.balance != "none":
            loss = self.mean_loss(self.margin_loss.of_cells(logits_of(outputs), batch.labels), batch)
        else:
            loss = self.example_losses(logits_of(outputs), batch.labels).mean()
        return (loss, outputs) if return_outputs else loss

    def example_losses(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """One loss for each row. By default it is that of `loss_config`, or else the cross-entropy."""
        return (
            self.margin_loss.of_cells(logits, labels).mean(dim=1)
            if self.is_multi_label
            else self.margin_loss(logits, labels)
        )

    def sampling_plan(self) -> SamplingPlan | None:
        """Which training rows an epoch visits, before `balance` applies. None means each row once."""
        return None

    def check_data(self) -> None:
        """Refuse, before any training, data that lacks what the method needs."""
        self.grouped_data.check()

    @classmethod
    def check_plan(cls, model: nn.Module, method_config: Any, regime: Regime) -> None:
        """The commands call this before their long work, to refuse a model that the method cannot train."""

    def before_training(self, resuming: bool) -> None:
        """Runs at the start of `train`, before any checkpoint is loaded."""

    def after_training(self) -> None:
        """Runs at the end of `train`, on the selected weights."""

    def further_metrics(self, rows: Rows, logits: np.ndarray) -> dict[str, float]:
        """What a method adds to the metrics of an evaluation, without their prefix."""
        return {}

    def method_details(self) -> dict[str, Any]:
        """What a method adds to `results.json`, under this name."""
        return {}

    def describe_run(self) -> dict[str, Any]:
        """The part of `results.json` that a trainer knows."""
        return describe_run(self)

    @property
    def uses_fp16(self) -> bool:
        """`accelerate launch --mixed_precision fp16` tells only the accelerator."""
        return self.args.fp16 or self.accelerator.mixed_precision == "fp16"

    # Rows and predictions.

    def rows_of(self, dataset: Any, *, training: bool = False, need_labels: bool = False) -> Rows:
        return self.grouped_data.rows_of(dataset, training=training, need_labels=need_labels)

    @property
    def train_rows(self) -> Rows:
        return self.rows_of(self.train_dataset, training=True, need_labels=True)

    @property
    def validation_rows(self) -> Rows | None:
        """The evaluation dataset, or the first of several."""
        return next((self.rows_of(data, need_labels=True) for data in self.grouped_data.evaluated.values()), None)

    def training_groups(self) -> np.ndarray:
        """Each training row's group, numbered from 0 without gaps. Overlapping attributes count as any or none."""
        rows = self.train_rows
        if rows.attributes is None:
            user = self.method.title if self.method.needs == "training groups" else "Balancing groups"
            raise InputError(
                f"{user} needs group labels on the training split. Name their columns with group_columns, or use "
                "class balancing or a method that needs none, such as sd."
            )
        rows = replace(rows, attributes=rows.attributes.disjoint()).as_cells()
        return Groups.of(rows.known_labels, rows.attributes).numbers

    @cached_property
    def label_cells(self) -> LabelCells:
        return LabelCells.of(self.train_rows, self.args.device, by_groups=self.grouped_data.uses_training_groups)

    def labels_of(self, inputs: dict[str, Any]) -> torch.Tensor:
        """A batch's classes, or its matrix of answers."""
        return (
            inputs["labels"].nan_to_num(MISSING_CELL).long()
            if self.is_multi_label
            else inputs["labels"].long().flatten()
        )

    def unpack(self, inputs: Inputs) -> Batch:
        hidden = (ROW, "labels", *self.group_columns)
        model_inputs = {key: inputs[key] for key in inputs if key not in hidden}
        return Batch(model_inputs, self.labels_of(inputs), inputs.get(ROW, self._rows_in_step))

    def mean_loss(self, losses: torch.Tensor, batch: Batch) -> torch.Tensor:
        """With several labels a row, there is a loss for each cell. Empty ones count for nothing."""
        if not self.is_multi_label:
            return losses.mean()
        is_balanced = self.balance != "none" and self.evaluator.rows is None
        return (losses * (batch.labels >= 0) * (self.label_cells.weights[batch.rows] if is_balanced else 1)).mean()

    def train_sizes(self) -> dict[GroupKey, int] | None:
        if self._train_sizes is None and self.class_names:
            rows = self.grouped_data.counted()
            if rows is not None and rows.labels is not None:
                self._train_sizes = replace(rows, label_names=self.class_names).group_sizes()
        return self._train_sizes

    def logits_and_features(self, dataset: Any, *, with_features: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """Each row's logits, and what enters the head, in evaluation mode. Every process gets all rows, in order."""
        logits, *features = self.evaluator.predict(self.rows_of(dataset), self.model, with_features)
        return logits, features[0] if with_features else logits[:, :0]

    def logits(self, dataset: Any) -> np.ndarray:
        """One column for each class, also for a head with one logit."""
        return per_class(self.logits_and_features(dataset, with_features=False)[0])

    def split_predictions(self, dataset: Any) -> SplitPredictions:
        return self.evaluator.split_predictions(self.rows_of(dataset, need_labels=True))

    # Trainer's public hooks.

    def create_accelerator_and_postprocess(self) -> None:
        spread_over = getattr(self.model, "hf_device_map", None) or {}
        use_one_gpu(self.args, quietly=len(set(spread_over.values())) > 1)
        super().create_accelerator_and_postprocess()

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
            self.trial_setup.begin(trial)
        self.before_training(resuming=bool(resume_from_checkpoint))
        output = super().train(checkpoint and str(checkpoint), *args, **kwargs)
        if self.ends_in_full_precision:
            mark_as_unprepared(self.accelerator.unwrap_model(self.model, keep_fp32_wrapper=False))
        self.after_training()
        if trial is not None:
            self.trial_setup.end()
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
        rows = inputs.get(ROW)
        self._rows_in_step = None if rows is None else rows.to(self.args.device)
        if self._accumulated_rows:
            # Trainer divides each accumulated batch's loss by this. Their number is right only if they are equally
            # large.
            self.current_gradient_accumulation_steps = self._accumulated_rows / len(inputs["labels"])
        without_groups = {key: inputs[key] for key in inputs if key not in (ROW, *self.group_columns)}
        loss = super().training_step(model, without_groups, num_items_in_batch)
        if self.accelerator.sync_gradients:
            self._accumulated_rows = 0
        return loss

    @contextmanager
    def compute_loss_context_manager(self) -> Iterator[None]:
        """`Trainer` enters it just after it has put every layer into training mode."""
        hold_frozen_statistics(self.model)
        with super().compute_loss_context_manager() as held:
            # `linear` and `mlp` give two classes one logit, which a user's formula does not expect.
            if self.method.extends and isinstance(self.model, VectorClassifier) and not self.is_multi_label:
                held.enter_context(
                    self.model.classifier.register_forward_hook(lambda _, __, logits: class_logits(logits))
                )
            elif self.method.extends and compares(self.model):
                held.enter_context(self.model.register_forward_hook(_with_a_logit_for_each_side))
            yield

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        super().log(logs, start_time)
        # Under fp16 the scaler skips a step that overflows, so one such loss is not yet a divergence.
        if not math.isfinite(logs.get("loss", 0.0)) and not self.uses_fp16:
            raise self.divergence("the loss is not finite")

    def evaluation_loop(
        self,
        dataloader: Any,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> Any:
        stock = partial(
            super().evaluation_loop, dataloader, description, prediction_loss_only, ignore_keys, metric_key_prefix
        )
        return self.evaluator.with_group_metrics(stock, dataloader.dataset, metric_key_prefix)

    def prediction_step(
        self, model: Any, inputs: dict[str, Any], prediction_loss_only: bool, ignore_keys: list[str] | None = None
    ) -> tuple[Any, Any, Any]:
        stock = partial(super().prediction_step, model, prediction_loss_only=False, ignore_keys=ignore_keys)
        with model.register_forward_hook(_with_named_logits):
            loss, outputs, labels = self.evaluator.step(stock, inputs)
        return (loss, None, None) if prediction_loss_only else (loss, outputs, labels)

    def hyperparameter_search(
        self,
        hp_space: Callable[[Any], dict[str, Any]] | None = None,
        compute_objective: Callable[[dict[str, float]], float] | None = None,
        n_trials: int = 20,
        direction: str | list[str] | None = None,
        backend: Any = None,
        hp_name: Callable[[Any], str] | None = None,
        **kwargs: Any,
    ) -> Any:
        """As in `Trainer`, but `hp_space` may also name the fields of `method_config` and `loss_config`.

        Without `compute_objective`, the search maximises the `select` score of the model that each trial ends with.
        A trial that diverges is recorded as failed, and the search goes on.
        """
        stock = partial(super().hyperparameter_search, n_trials=n_trials, hp_name=hp_name)
        return self.trial_setup.search(stock, hp_space, compute_objective, direction, backend, **kwargs)

    def init_hf_repo(self, token: str | None = None, private: bool | None = None) -> None:
        """`Trainer` calls this on construction, so a wrong token is refused before training."""
        self.hub_pusher.open(destination_of(vars(self.args), token=token, private=private))

    def create_model_card(self, *args: Any, **kwargs: Any) -> None:
        """Evaluate, in every process, then write `results.json` and the card. It takes the arguments of `Trainer`'s."""
        self.hub_pusher.write_card([], self.hub_pusher.destination, *args, **kwargs)

    def push_to_hub(
        self,
        commit_message: str | None = "End of training",
        blocking: bool = True,
        token: str | None = None,
        revision: str | None = None,
        private: bool | None = None,
        **kwargs: Any,
    ) -> Any:
        """Save the model, and upload it with its processor, `results.json` and card. Every process must call this."""
        destination = destination_of(vars(self.args), token=token, revision=revision, private=private)
        return self.hub_pusher.push(destination, commit_message or "Upload", blocking, kwargs)

    # Selection.

    @property
    def selection_metric(self) -> str:
        """The key of the `select` score among the metrics of an evaluation."""
        first = f"{next(iter(self.eval_dataset))}_" if isinstance(self.eval_dataset, dict) else ""
        mean = "mean_" * (self.is_multi_label and self.select != "label-balanced")
        return f"eval_{first}{mean}{SELECTION_METRICS[self.select]}"

    def keep_best_weights(self, rules: Sequence[str] | None = None, patience: int | None = None) -> BestWeights:
        """Select in memory, which needs no checkpoint at each evaluation and can follow several rules at once."""
        if self.sharder:
            raise InputError(f"Under {self.sharder} no process has all the weights. Use load_best_model_at_end.")
        best = self.checkpointed["best"] = BestWeights(rules or [self.select], patience)
        self.add_callback(best)
        return best

    def _configured(self, given: MethodConfig | None, keywords: dict[str, Any]) -> MethodConfig:
        """A user's own hyperparameters are taken out of `keywords`, and join those of the method that it extends."""
        method = self.method
        expected = (method.extends or method).config
        if given and not isinstance(given, expected):
            raise InputError(
                f"{type(self).__name__} takes a method_config of type {expected.__name__}, not {type(given).__name__}."
            )
        if not method.extends:
            return given or expected()
        values = {name: vars(self)[name] for name in method.keywords if name in vars(self)} | (
            vars(given) if given else {}
        )
        values |= {name: keywords.pop(name) for name in method.keywords if name in keywords}
        for name in method.keywords:
            if name in values and hasattr(type(self), name):
                setattr(self, name, values[name])
        return method.config(**values)

    def _check_loss_arguments(self, loss_config: MethodConfig | None) -> None:
        name = type(self).__name__
        if loss_config and self.method.loss_function:
            raise InputError(f"{name} is itself a loss. Give its hyperparameters as method_config, not loss_config.")
        may_smooth = self.supports_label_smoothing and not self.is_multi_label
        if self.compute_loss_func or (self.args.label_smoothing_factor and not may_smooth):
            raise InputError(f"{name} has its own loss. Remove compute_loss_func and label_smoothing_factor.")

    def _select_checkpoints(self, explicit: bool) -> None:
        """`Trainer` falls back on "loss", which margin control raises on purpose. "eval_loss" still asks for it."""
        if self.args.load_best_model_at_end and (explicit or self.args.metric_for_best_model == "loss"):
            self.args = copy.copy(self.args)
            self.args.metric_for_best_model, self.args.greater_is_better = self.selection_metric, True
            logger.info("The best checkpoint is chosen by validation %s accuracy.", self.select)


def hold_frozen_statistics(model: nn.Module) -> None:
    """An adapter does not store BatchNorm statistics, so those of frozen layers must not move.

    Nor must they under --train_layers, whose frozen blocks give one output for a row.
    """
    if is_adapter(model) or hasattr(model, "holds_frozen_statistics"):
        for module in model.modules():
            if hasattr(module, "running_mean") and not any(weight.requires_grad for weight in module.parameters()):
                module.eval()


def _with_named_logits(model: nn.Module, arguments: Any, outputs: Any) -> Any:
    """`Trainer` takes the first of unnamed outputs for the loss."""
    return outputs if isinstance(outputs, dict) else SequenceClassifierOutput(logits=logits_of(outputs))


def _with_a_logit_for_each_side(model: nn.Module, arguments: Any, outputs: Any) -> Any:
    return SequenceClassifierOutput(logits=class_logits(logits_of(outputs)))
