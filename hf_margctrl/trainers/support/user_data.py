"""Any dataset that `Trainer` accepts, seen as `Rows`: its labels and groups are read apart from its batches."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import datasets
import numpy as np

from hf_margctrl.data.batches import Inputs, Rows, Tensors
from hf_margctrl.data.values import holds_lists
from hf_margctrl.errors import InputError, unknown
from hf_margctrl.metrics.attributes import Attributes, GroupMode
from hf_margctrl.metrics.cells import MISSING_CELL
from hf_margctrl.trainers.support.streams import is_stream, one_pass, own_randomness

LABEL_COLUMNS = ("labels", "label", "label_ids")


class WithoutColumns:
    """A collator that never sees the group columns, which it may not be able to stack."""

    def __init__(self, collator: Callable[[list[Any]], Any], columns: Sequence[str]) -> None:
        self.collator, self.columns = collator, columns

    def __call__(self, examples: list[Any]) -> Any:
        if self.columns and isinstance(examples[0], Mapping):
            examples = [{key: item[key] for key in item if key not in self.columns} for item in examples]
        return self.collator(examples)


class ExampleInputs(Inputs):
    """Batches made by the user's own dataset and collator."""

    def __init__(self, dataset: Any, collator: Callable[[list[Any]], Any]) -> None:
        self.dataset, self.collator = dataset, collator

    def fetch(self, positions: np.ndarray) -> Tensors:
        indices = positions.tolist()
        if hasattr(self.dataset, "__getitems__"):
            return dict(self.collator(self.dataset.__getitems__(indices)))
        return dict(self.collator([self.dataset[index] for index in indices]))


def has_transform(dataset: Any) -> bool:
    return isinstance(dataset, datasets.Dataset) and dataset.format["type"] == "custom"


def label_names_of(dataset: Any) -> list[str] | None:
    if isinstance(dataset, Rows):
        return list(dataset.label_names or []) or None
    features = getattr(dataset, "features", None) or {}
    return next((list(features[key].names) for key in LABEL_COLUMNS if hasattr(features.get(key), "names")), None)


def as_rows(
    dataset: Any, inputs: ExampleInputs, group_columns: Sequence[str], group_mode: GroupMode, *, need_labels: bool
) -> Rows:
    """Labels are left unread where that would mean loading every example and nothing asks for them.

    The examples of a stream are those that `inputs` holds.
    """
    examples = inputs.dataset if is_stream(dataset) else dataset
    columns = _stored_columns(examples, group_columns)
    lacks_groups = not set(group_columns) <= columns.keys() and set(group_columns) <= first_example(examples).keys()
    if lacks_groups or ("labels" not in columns and (need_labels or isinstance(examples, list))):
        each = (examples[index] for index in range(len(examples)))
        columns = _columns_of_examples(dataset, each, inputs, group_columns) | columns
    return _rows(inputs, len(examples), columns, group_columns, group_mode)


def counted_rows(stream: Any, inputs: ExampleInputs, group_columns: Sequence[str], group_mode: GroupMode) -> Rows:
    """The labels and groups of a training stream, whose examples are not kept, and so cannot be fetched."""
    columns = _columns_of_examples(stream, one_pass(stream, training=True), inputs, group_columns)
    return _rows(Inputs(), len(columns.get("labels", ())), columns, group_columns, group_mode)


def _rows(inputs: Inputs, n_rows: int, columns: dict[str, Any], names: Sequence[str], mode: GroupMode) -> Rows:
    groups = {name: columns[name] for name in names if name in columns}
    attributes = Attributes.from_columns(groups, mode) if groups and len(groups) == len(names) else None
    return Rows(inputs, np.arange(n_rows), _class_ids(columns.get("labels")), attributes)


def check_group_columns(group_columns: Sequence[str], given: Sequence[Any]) -> None:
    """A group column may be absent from some splits, but not from all."""
    known: dict[str, None] = {}
    for dataset in given:
        known |= dict.fromkeys(getattr(dataset, "column_names", None) or [])
        if not set(group_columns) <= known.keys():
            known |= dict.fromkeys(first_example(dataset))
    for column in group_columns:
        if given and column not in known:
            raise unknown("group column", column, known)


def check_labels(labels: np.ndarray | None, n_classes: int, split: str, is_multi_label: bool) -> None:
    if labels is not None and is_multi_label:
        if labels.shape[1:] != (n_classes,) or labels.max() > 1:
            raise InputError(f"Each {split} row needs a 0 or a 1 for each of the model's {n_classes} labels.")
    elif labels is not None and labels.ndim > 1:
        raise InputError(
            "Each label must be one class id. For several labels a row, make the model with "
            'problem_type="multi_label_classification".'
        )
    elif labels is not None and (invalid := (labels < 0) | (labels >= (n_classes or np.inf))).any():
        raise InputError(
            f"{invalid.sum()} of the {split} rows have the label {labels[invalid][0]} or another that is not one of "
            "the model's classes. Filter unlabelled rows out, or give the model more classes with num_labels."
        )


def _stored_columns(dataset: Any, group_columns: Sequence[str]) -> dict[str, Any]:
    if not isinstance(dataset, datasets.Dataset):
        return {}
    label_column = next((name for name in LABEL_COLUMNS if name in dataset.column_names), None)
    names = [name for name in dict.fromkeys([label_column, *group_columns]) if name and name in dataset.column_names]
    if not names:
        return {}
    table = dataset.with_format("arrow").select_columns(names)[:]
    columns = {name: table[name] for name in names if name in group_columns}
    for name in columns:
        if hasattr(feature := dataset.features[name], "names"):
            columns[name] = _named(table[name].to_pylist(), feature.names)
    if label_column and (labels := table[label_column].to_numpy()).dtype != object:
        columns["labels"] = labels
    elif label_column and holds_lists(table[label_column]) and not has_transform(dataset):
        columns["labels"] = table[label_column].to_pylist()
    return columns


def _named(codes: list[Any], names: Sequence[str]) -> list[Any]:
    return [code if not isinstance(code, int) else None if code < 0 else names[code] for code in codes]


def first_example(dataset: Any) -> Mapping[str, Any]:
    with own_randomness():
        example = next(one_pass(dataset), None) if is_stream(dataset) else dataset[0] if len(dataset) else None
    return example if isinstance(example, Mapping) else {}


def _columns_of_examples(
    dataset: Any, examples: Iterable[Any], inputs: ExampleInputs, group_columns: Sequence[str]
) -> dict[str, Any]:
    columns: dict[str, list[Any]] = {}
    with own_randomness():
        for example in examples:
            found = {name: example[name] for name in group_columns if isinstance(example, Mapping) and name in example}
            if (labels := dict(inputs.collator([example])).get("labels")) is not None:
                found["labels"] = labels[0]
            for name, value in found.items():
                columns.setdefault(name, []).append(value.tolist() if hasattr(value, "tolist") else value)
    features = (dataset.features or {}) if isinstance(dataset, datasets.IterableDataset) else {}
    for name in columns.keys() & group_columns:
        if hasattr(features.get(name), "names"):
            columns[name] = _named(columns[name], features[name].names)
    return columns


def _class_ids(labels: Any) -> np.ndarray | None:
    if labels is None:
        return None
    refusal = InputError("Each label must be one class id. Regression and soft labels are not supported.")
    if isinstance(labels, list) and len({np.shape(label) for label in labels}) > 1:
        raise refusal
    values = np.asarray(labels)
    if values.ndim == 2 and values.shape[1] > 1:  # several labels a row, where a gap or a negative number is unknown
        values = np.nan_to_num(values.astype(float), nan=MISSING_CELL).clip(MISSING_CELL)
    else:
        values = values.ravel()
    if len(values) != len(labels) or values.dtype.kind not in "biuf" or (values != values.round()).any():
        raise refusal
    return values.astype(np.int64)
