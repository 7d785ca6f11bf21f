"""Methods that first train another model, and store what it says about each row."""

import copy
import logging
import math
import shutil
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from accelerate.utils import broadcast_object_list
from filelock import FileLock
from safetensors.numpy import load_file, save_file
from transformers import IntervalStrategy, PrinterCallback, ProgressCallback, set_seed

from hf_margctrl.data.batches import Rows
from hf_margctrl.errors import InputError
from hf_margctrl.files import atomic_path
from hf_margctrl.report.progress import ProgressBar
from hf_margctrl.trainers.base import GroupTrainer
from hf_margctrl.trainers.methods.companion import SCHEDULES_THAT_NEED_A_METRIC, copy_of, optimiser_like
from hf_margctrl.trainers.methods.margin import ERMTrainer
from hf_margctrl.trainers.methods.stage_key import stage_key
from hf_margctrl.trainers.support.checkpoints import METHOD_STATE_FILE, SaveByTheClock, checkpoints_in

logger = logging.getLogger(__name__)

RESULT_FILE = "result.safetensors"
CURE_FOR_NO_MISTAKES = (
    "Lower the hyperparameter first_stage_epochs (it may be a fraction) or first_stage_learning_rate, or raise "
    "first_stage_weight_decay."
)


class StageResult(dict[str, np.ndarray]):
    def state_dict(self) -> dict[str, torch.Tensor]:
        return {name: torch.tensor(array) for name, array in self.items()}

    def load_state_dict(self, state: dict[str, torch.Tensor]) -> None:
        self.update({name: tensor.numpy().copy() for name, tensor in state.items()})


class TwoStageTrainer(GroupTrainer):
    """The first stage trains a copy of the initial model, sees no groups, and runs when its result is first needed.

    That result is stored in `stages_dir` (by default `output_dir`), which runs may share, also at the same time.
    """

    has_second_model = True
    stages_dir: str | Path | None = None
    stage_class: ClassVar[type[GroupTrainer]] = ERMTrainer

    def stage_purpose(self) -> str:
        """Names what `read_stage` returns. Methods with the same purpose share their first stages."""
        return "predictions"

    def stage_splits(self) -> list[Rows]:
        """All the data that the first stage trains on or `read_stage` reads."""
        return [self.train_rows]

    def read_stage(self, stage: GroupTrainer) -> dict[str, np.ndarray]:
        return {"predictions": stage.logits(stage.train_rows).argmax(axis=1)}

    @property
    def first_stage(self) -> StageResult:
        """What `read_stage` returned, and the `seconds` that the stage took."""
        result = self.checkpointed.setdefault(self._stage_name, StageResult())
        if not result:
            stage, folder = self._new_stage(), self.stages_dir or self.args.output_dir
            result.update(stored_or_trained(stage, folder, self.stage_purpose(), self.stage_splits(), self.read_stage))
            set_seed(self.args.seed)  # the second stage must not depend on whether the first had to run
        return result

    def first_stage_mistakes(self) -> np.ndarray:
        """Whether each training row was misclassified. Without any such row the method would be plain training."""
        mistakes = self.first_stage["predictions"] != self.train_rows.known_labels
        counts = ", ".join(f"{name}: {count}" for name, count in self.count_by_class(mistakes).items())
        if not mistakes.any():
            raise InputError(
                f"The first stage of {self.method.title} fits every training row (mistakes by class: {counts}), so "
                f"the second would be plain training. {CURE_FOR_NO_MISTAKES}"
            )
        logger.info("The first stage got %d of %d rows wrong (%s).", mistakes.sum(), len(mistakes), counts)
        return mistakes

    def count_by_class(self, chosen: np.ndarray) -> dict[str, int]:
        labels = self.train_rows.known_labels
        names = self.class_names or [str(label) for label in range(labels.max() + 1)]
        return dict(zip(names, np.bincount(labels[chosen], minlength=len(names)).tolist(), strict=True))

    def check_data(self) -> None:
        super().check_data()
        if self.train_dataset is not None and len(np.unique(self.train_rows.known_labels)) < 2:
            raise InputError(f"{self.method.title} needs training rows of at least two classes. Add the others.")

    def before_training(self, resuming: bool) -> None:
        super().before_training(resuming)
        result = self.checkpointed[self._stage_name] = StageResult()
        # The order of rows is needed before `Trainer` restores the rest, and the initial weights may be gone by now.
        if self.resumed_checkpoint and (path := self.resumed_checkpoint / METHOD_STATE_FILE).exists():
            stored = torch.load(path, map_location="cpu", weights_only=True, mmap=True)["method"]
            result.load_state_dict(stored.get(self._stage_name, {}))

    def method_details(self) -> dict[str, Any]:
        if not (result := self.checkpointed.get(self._stage_name)):
            return {}
        return {"first_stage_mistakes": self.count_by_class(result["predictions"] != self.train_rows.known_labels)}

    @property
    def _stage_name(self) -> str:
        return f"first_stage_{self.stage_purpose()}"

    def _new_stage(self) -> GroupTrainer:
        config, rows = self.method_config, replace(self.train_rows, attributes=None)
        changes = {"learning_rate": config.first_stage_learning_rate, "weight_decay": config.first_stage_weight_decay}
        model, epochs = copy_of(self.model), config.first_stage_epochs
        return stage_trainer(self, "first stage", self.stage_class, model, rows, epochs, changes)


def stored_or_trained(
    stage: GroupTrainer,
    stages_dir: str | Path,
    purpose: Any,
    splits: list[Rows],
    read: Callable[[GroupTrainer], dict[str, np.ndarray]],
) -> dict[str, np.ndarray]:
    """What `read` says of the trained `stage`. `purpose` and `splits` are all else that this depends on."""
    in_charge = stage.is_world_process_zero()
    key = agreed(stage_key(stage, purpose, splits) if in_charge else None)
    folder = Path(stages_dir, f"_stage-{key}")
    stage.args.output_dir = str(folder)
    with ExitStack() as held:
        if in_charge:
            folder.mkdir(parents=True, exist_ok=True)
            held.enter_context(FileLock(folder / ".lock"))
        if stored := agreed(in_charge and (folder / RESULT_FILE).exists() and load_file(folder / RESULT_FILE)):
            return stored
        started = time.monotonic()
        set_seed(stage.args.seed)
        stage.train(resume_from_checkpoint=True)
        result = agreed(read(stage) | {"seconds": np.array(time.monotonic() - started)})
        if in_charge:
            with atomic_path(folder / RESULT_FILE) as temporary:
                save_file(result, temporary)
            for checkpoint in checkpoints_in(folder):
                shutil.rmtree(checkpoint)
        return result


def show_and_save_like(trainer: GroupTrainer, stage: GroupTrainer, title: str) -> None:
    theirs = {type(callback) for callback in trainer.callback_handler.callbacks}
    for display in {PrinterCallback, ProgressCallback} - theirs:
        stage.pop_callback(display)
    if ProgressBar in theirs:
        stage.add_callback(ProgressBar(title))
    if SaveByTheClock in theirs or trainer.args.save_strategy == "best":
        stage.add_callback(SaveByTheClock())


def stage_trainer(
    trainer: GroupTrainer, title: str, kind: type[GroupTrainer], model: Any, rows: Rows, epochs: float, changes: dict
) -> GroupTrainer:
    """For a run that comes before the trainer's own, and neither evaluates, reports nor pushes.

    It has the trainer's optimiser and arguments, but for those `changes` that are not None.
    """
    changes = {name: value for name, value in changes.items() if value is not None}
    optimiser = trainer.optimizer_cls_and_kwargs
    if optimiser is None and trainer.optimizer is not None:
        optimiser = optimiser_like(trainer.optimizer)
        changes.setdefault("weight_decay", optimiser[1].pop("weight_decay", 0.0))
    if optimiser and changes.get("learning_rate"):
        optimiser = optimiser[0], optimiser[1] | {"lr": changes["learning_rate"]}
    if trainer.args.lr_scheduler_type in SCHEDULES_THAT_NEED_A_METRIC:
        changes |= {"lr_scheduler_type": "constant", "lr_scheduler_kwargs": None}
    arguments = copy.copy(trainer.args)
    rows_per_step = trainer.total_batch_size * arguments.gradient_accumulation_steps
    steps = math.ceil(epochs * math.ceil(len(rows) / rows_per_step))
    vars(arguments).update(
        num_train_epochs=epochs,
        max_steps=min(steps, arguments.max_steps) if arguments.max_steps > 0 else steps,
        eval_strategy=IntervalStrategy.NO,
        eval_on_start=False,
        load_best_model_at_end=False,
        metric_for_best_model=None,
        save_total_limit=1,
        save_only_model=False,
        push_to_hub=False,
        report_to=[],
        **changes,
    )
    stage = kind(model=model, args=arguments, train_dataset=rows, optimizer_cls_and_kwargs=optimiser)
    show_and_save_like(trainer, stage, f"{trainer.method.title}, {title}")
    return stage


def agreed(value: Any) -> Any:
    """The first process's value, in every process."""
    return broadcast_object_list([value])[0]
