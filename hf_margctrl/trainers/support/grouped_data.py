"""The part of every trainer that knows its rows: their labels, their groups and their order."""

from typing import Any

import numpy as np
import torch

from hf_margctrl.data.batches import Rows
from hf_margctrl.errors import InputError, unknown
from hf_margctrl.methods.declaration import Method
from hf_margctrl.metrics.attributes import GroupMode
from hf_margctrl.metrics.groups import SELECTION_METRICS
from hf_margctrl.models.heads import class_names_of
from hf_margctrl.trainers.support.pushing import PushesToHub
from hf_margctrl.trainers.support.sampling import EpochSampler, SamplingPlan
from hf_margctrl.trainers.support.user_data import as_rows, check_group_columns, check_labels, label_names_of

BALANCES = ("none", "class", "group")


class KnowsRows(PushesToHub):
    method: Method
    class_names: list[str] | None
    group_mode: GroupMode
    balance: str
    # By the id of a dataset, which is kept too so that its id is not reused.
    _rows: dict[int, tuple[Any, Rows]]

    def sampling_plan(self) -> SamplingPlan | None:
        """Which training rows an epoch visits, before `balance` applies. None means each row once."""
        return None

    def rows_of(self, dataset: Any, *, training: bool = False, need_labels: bool = False) -> Rows:
        if isinstance(dataset, Rows):
            return dataset
        known = self._rows.get(id(dataset))
        if known is None or (need_labels and known[1].labels is None):
            if training and not hasattr(dataset, "__len__"):
                raise InputError("Balancing and this method need a training dataset with a length, not a stream.")
            examples = dataset if hasattr(dataset, "__len__") else list(dataset)
            inputs = self.example_inputs(examples)
            rows = as_rows(examples, inputs, self.group_columns, self.group_mode, need_labels=need_labels)
            check_labels(rows.labels, len(self.class_names or []), "training" if training else "evaluated")
            known = self._rows[id(dataset)] = dataset, rows
        return known[1]

    @property
    def train_rows(self) -> Rows:
        return self.rows_of(self.train_dataset, training=True, need_labels=True)

    @property
    def validation_rows(self) -> Rows | None:
        """The evaluation dataset, or the first of several."""
        dataset = next(iter(self.eval_dataset.values())) if isinstance(self.eval_dataset, dict) else self.eval_dataset
        return None if dataset is None else self.rows_of(dataset, need_labels=True)

    @property
    def uses_training_groups(self) -> bool:
        return self.method.needs == "training groups" or self.balance == "group"

    def training_groups(self) -> np.ndarray:
        """Each training row's group, numbered from 0 without gaps. Overlapping attributes count as any or none."""
        rows = self.train_rows
        if rows.attributes is None:
            user = self.method.title if self.method.needs == "training groups" else "Balancing groups"
            raise InputError(
                f"{user} needs group labels on the training split. Name their columns with group_columns, or use "
                "class balancing or a method that needs none, such as sd."
            )
        return np.unique(rows.attributes.disjoint().groups(rows.known_labels), return_inverse=True)[1]

    def training_sampler(self) -> torch.utils.data.Sampler | None:
        plan = self.sampling_plan()
        if plan is None and self.balance == "none" and not isinstance(self.train_dataset, Rows):
            return None
        rows = self.train_rows
        plan = plan or SamplingPlan(np.arange(len(rows)))
        if self.balance != "none":
            plan = plan.balanced_by(rows.known_labels if self.balance == "class" else self.training_groups())
        lengths = rows.lengths if self.args.train_sampling_strategy == "group_by_length" else None
        seed = self.args.seed if self.args.data_seed is None else self.args.data_seed
        sampler = EpochSampler(plan, self.total_batch_size, seed, lengths, rows.labels)
        self.pop_callback(EpochSampler)
        self.add_callback(sampler)
        return sampler

    def find_class_names(self) -> list[str] | None:
        names, in_data = class_names_of(self.model), label_names_of(self.train_dataset)
        unnamed = not names or names == [f"LABEL_{index}" for index in range(len(names))]
        return in_data if in_data and unnamed and len(names or in_data) == len(in_data) else names

    def check_data(self) -> None:
        """Refuse, before any training, data that lacks what the method needs."""
        if self.balance not in BALANCES:
            raise unknown("balance", self.balance, BALANCES)
        evaluated = list(self.eval_dataset.values()) if isinstance(self.eval_dataset, dict) else [self.eval_dataset]
        given = [data for data in (self.train_dataset, *evaluated) if data is not None]
        if not any(isinstance(data, Rows) for data in given):
            check_group_columns(self.group_columns, given)
        if self.train_dataset is not None:
            if hasattr(self.train_dataset, "__len__") or self.balance != "none":
                self.rows_of(self.train_dataset, training=True)
            if self.uses_training_groups:
                self.training_groups()

    def _validation_has_groups(self) -> bool:
        may_have = self.group_columns or isinstance(self.eval_dataset, Rows | dict)
        return bool(may_have and (rows := self.validation_rows) is not None and rows.attributes)

    def selection_rule(self, select: str | None) -> str:
        if select not in (None, *SELECTION_METRICS):
            raise unknown("selection rule", select, SELECTION_METRICS)
        has_groups = self._validation_has_groups()
        if self.method.needs == "validation groups" and select is None and not has_groups:
            raise InputError(
                f"{self.method.title} needs group labels on the validation split. Name their columns with "
                'group_columns, or pass select="label-balanced" to use classes in their place.'
            )
        by_groups = select == "worst-group" or "worst_group" in (self.args.metric_for_best_model or "")
        if by_groups and not has_groups:
            raise InputError(
                "Selecting by worst-group accuracy needs group labels on the validation split. Name their columns "
                "with group_columns, or select by label-balanced or worst-class accuracy."
            )
        return select or ("worst-group" if has_groups else "label-balanced")
