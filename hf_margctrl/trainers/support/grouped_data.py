"""The part of a trainer that knows its rows: their labels, their groups and their order."""

import logging
from functools import cached_property
from typing import Any

import numpy as np
import xxhash
from accelerate.utils import gather_object
from transformers import Trainer
from transformers.trainer_utils import has_length

from hf_margctrl.data.batches import Rows
from hf_margctrl.data.columns import listing
from hf_margctrl.errors import InputError, unknown
from hf_margctrl.metrics.groups import SELECTION_METRICS
from hf_margctrl.models.heads import class_names_of
from hf_margctrl.trainers.support.sampling import EpochSampler, SamplingPlan, data_seed
from hf_margctrl.trainers.support.streams import is_stream, one_pass, own_randomness
from hf_margctrl.trainers.support.user_data import (
    as_rows,
    check_group_columns,
    check_labels,
    counted_rows,
    first_example,
    label_names_of,
)

logger = logging.getLogger(__name__)

BALANCES = ("none", "class", "group")


class GroupedData:
    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer
        # By the id of a dataset, which is kept too so that its id is not reused.
        self._rows: dict[int, tuple[Any, Rows]] = {}

    def rows_of(self, dataset: Any, *, training: bool = False, need_labels: bool = False) -> Rows:
        if isinstance(dataset, Rows):
            return dataset
        trainer, known = self.trainer, self._rows.get(id(dataset))
        if known is None or (need_labels and known[1].labels is None and not is_stream(dataset)):
            inputs = trainer.example_inputs(self._held(dataset, training) if is_stream(dataset) else dataset)
            rows = as_rows(dataset, inputs, trainer.group_columns, trainer.group_mode, need_labels=need_labels)
            split = "training" if training else "evaluated"
            check_labels(rows.labels, len(trainer.class_names or []), split, trainer.is_multi_label)
            if is_stream(dataset) and trainer.args.world_size > 1:
                _check_same_in_all_processes(rows)
            known = self._rows[id(dataset)] = dataset, rows
        return known[1]

    def _held(self, stream: Any, training: bool) -> list[Any]:
        if training and not has_length(stream):
            raise InputError(
                "Balancing and this method need a training dataset with a length. Give the stream a __len__, or use a "
                "margin loss without balancing."
            )
        if training:
            logger.info("This method draws rows by number, so the %d of the stream are held in memory.", len(stream))
        with own_randomness(data_seed(self.trainer.args)):
            return list(one_pass(stream, training=training))

    def counted(self, *, need_labels: bool = False) -> Rows | None:
        """The training rows, for their labels and groups alone. None for a stream that nobody needs to read."""
        trainer, train = self.trainer, self.trainer.train_dataset
        if not has_length(train):
            return None
        if not is_stream(train) or id(train) in self._rows:
            return self.rows_of(train, training=True, need_labels=need_labels)
        return self._counted_stream if need_labels or trainer.group_columns else None

    @cached_property
    def _counted_stream(self) -> Rows:
        trainer, train = self.trainer, self.trainer.train_dataset
        rows = counted_rows(train, trainer.example_inputs(train), trainer.group_columns, trainer.group_mode)
        if not len(rows) or (rows.attributes and not first_example(train)):
            raise InputError(
                "The training stream has no labelled rows, or can be read only once. Give one whose __iter__ starts "
                "again each time, or a list."
            )
        check_labels(rows.labels, len(trainer.class_names or []), "training", trainer.is_multi_label)
        return rows

    @property
    def evaluated(self) -> dict[str, Any]:
        """The evaluation datasets, by name."""
        given = self.trainer.eval_dataset
        return given if isinstance(given, dict) else {} if given is None else {"validation": given}

    @property
    def uses_training_groups(self) -> bool:
        return self.trainer.method.needs == "training groups" or self.trainer.balance == "group"

    def sampler(self) -> EpochSampler | None:
        trainer, plan = self.trainer, self.trainer.sampling_plan()
        if plan is None and trainer.balance == "none" and not isinstance(trainer.train_dataset, Rows):
            return None
        rows = trainer.train_rows
        plan = plan or SamplingPlan(np.arange(len(rows)))
        if trainer.balance != "none" and not trainer.is_multi_label:
            plan = plan.balanced_by(rows.known_labels if trainer.balance == "class" else trainer.training_groups())
        lengths = rows.lengths if trainer.args.train_sampling_strategy == "group_by_length" else None
        classes = np.zeros(len(rows), dtype=int) if trainer.is_multi_label else rows.labels
        return EpochSampler(plan, trainer.total_batch_size, data_seed(trainer.args), lengths, classes)

    def class_names(self) -> list[str] | None:
        names, in_data = class_names_of(self.trainer.model), label_names_of(self.trainer.train_dataset)
        unnamed = not names or names == [f"LABEL_{index}" for index in range(len(names))]
        if names and in_data and names != in_data and sorted(names) == sorted(in_data):
            raise InputError(
                f"The model numbers its classes as {listing(names)}, and the dataset as {listing(in_data)}. Align "
                f"them, "
                "as `dataset.align_labels_with_mapping(model.config.label2id, 'label')` does."
            )
        return in_data if in_data and unnamed and len(names or in_data) == len(in_data) else names

    def check(self) -> None:
        balance, train = self.trainer.balance, self.trainer.train_dataset
        if balance not in BALANCES:
            raise unknown("balance", balance, BALANCES)
        if self.trainer.is_multi_label and (method := self.trainer.method).several_labels != "together":
            cure = "hf_margctrl.train(..., multi_label=True)" if method.several_labels else "a margin loss or GroupDRO"
            raise InputError(f"{type(self.trainer).__name__} needs one class a row. For several labels, use {cure}.")
        given = [data for data in (train, *self.evaluated.values()) if data is not None]
        if not any(isinstance(data, Rows) for data in given):
            check_group_columns(self.trainer.group_columns, given)
        if train is not None and balance != "none":
            self.rows_of(train, training=True)
        if train is not None and self.uses_training_groups:
            self.trainer.training_groups()
        self.counted()

    def selection_rule(self, select: str | None) -> str:
        if select not in (None, *SELECTION_METRICS):
            raise unknown("selection rule", select, SELECTION_METRICS)
        trainer = self.trainer
        may_have_groups = trainer.group_columns or isinstance(trainer.eval_dataset, Rows | dict)
        has_groups = may_have_groups and (rows := trainer.validation_rows) is not None and rows.attributes
        if trainer.method.needs == "validation groups" and select is None and not has_groups:
            raise InputError(
                f"{trainer.method.title} needs group labels on the validation split. Name their columns with "
                'group_columns, or pass select="label-balanced" to use classes in their place.'
            )
        by_groups = select == "worst-group" or "worst_group" in (trainer.args.metric_for_best_model or "")
        if by_groups and not has_groups:
            raise InputError(
                "Selecting by worst-group accuracy needs group labels on the validation split. Name their columns "
                "with group_columns, or select by label-balanced or worst-class accuracy."
            )
        return select or ("worst-group" if has_groups else "label-balanced")


def _check_same_in_all_processes(rows: Rows) -> None:
    """Processes share rows out by number, which must therefore mean the same row to each."""
    columns = (rows.positions, rows.labels, rows.attributes and rows.attributes.members)
    digest = xxhash.xxh3_64_hexdigest(
        b"".join(np.asarray(column).tobytes() for column in columns if column is not None)
    )
    if len(set(gather_object([digest]))) > 1:
        raise InputError(
            "The stream gives each process other rows, or another order. Give all of them the whole stream, with one "
            "seed: the trainer shares the rows out."
        )
