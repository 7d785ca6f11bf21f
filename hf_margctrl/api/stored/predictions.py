"""The predictions in a table: classes, labels or probabilities."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from hf_margctrl.data.columns import column_key, find_column, guess_column, listing, match_column
from hf_margctrl.data.limits import MOST_CLASSES
from hf_margctrl.data.prepare.several_labels import names_in_cells
from hf_margctrl.data.roles.label_columns import with_parts_joined
from hf_margctrl.data.roles.one_label import unwrapped
from hf_margctrl.data.stacking import with_column
from hf_margctrl.data.values import (
    MISSING,
    NUMBER,
    Categories,
    Column,
    as_text,
    categories,
    holds_lists,
    numbers,
    tidy,
    value_keys,
)
from hf_margctrl.errors import InputError
from hf_margctrl.metrics.thresholds import evident_positive
from hf_margctrl.models.classifiers.answers import PROBABILITY
from hf_margctrl.models.classifiers.labels import NO_CLASS, LabelMatch, by_name, match_labels

PREDICTION_COLUMNS = ("prediction", "predictions", "predicted", "pred", "preds", "y_pred", "predicted_label", "y_hat")
SAMPLED_CELLS = 1000
SMALLEST_PROBABILITY = 1e-300


@dataclass(frozen=True)
class Stored:
    """Of some rows. `logits` have a column for each of the `match`'s model names, or of the data's several labels."""

    name: str
    predictions: np.ndarray  # the data's classes, or a matrix of answers
    logits: np.ndarray | None
    match: LabelMatch | None = None
    notes: list[str] = field(default_factory=list)


def with_prediction_column(table: pa.Table, wanted: str | None, has_several: bool) -> tuple[pa.Table, str | None]:
    """The table with bare predictions, in whatever form one label a row may have, and their column."""
    usual = [wanted] if wanted else PREDICTION_COLUMNS
    if not any(match_column(table.column_names, name) for name in usual):
        table = next((matched for name in usual if (matched := with_parts_joined(table, name)) is not None), table)
    name = _prediction_column(table.column_names, wanted)
    return table if name is None or has_several else with_column(table, name, unwrapped(table[name])), name


def predicted_classes(table: pa.Table, column: str | None, label_map: Sequence[str] | None) -> set[str]:
    """The classes that the model is known to have."""
    names = {*_with_probabilities(table.column_names), *(entry.partition("=")[2] for entry in label_map or ())}
    if column is not None and not pa.types.is_nested(table[column].type):
        names |= set(as_text(table[column], column).drop_null().unique()[:MOST_CLASSES].to_pylist())
    return {tidy(name) for name in names} - {""}


def _prediction_column(columns: Sequence[str], wanted: str | None) -> str | None:
    """None where there are only probabilities."""
    if wanted is not None:
        return find_column(columns, wanted, "prediction column")
    found, classes = guess_column(columns, PREDICTION_COLUMNS, "--prediction_column"), _with_probabilities(columns)
    if found or classes:
        return found or (None if classes[1:] else find_column(columns, PROBABILITY + classes[0]))
    raise InputError(f"No column evidently holds predictions. Name one with --prediction_column: {listing(columns)}.")


def stored_classes(
    table: pa.Table,
    rows: np.ndarray,
    column: str | None,
    names: Sequence[str],
    label_map: list[str] | None,
    positive: int | None,
    has_class_ids: bool,
) -> Stored:
    """Columns `probability_CLASS` give the scores. Beside a `column` of another name, they may be another model's."""
    logits, notes, model_names, is_presumed = None, [], _with_probabilities(table.column_names), False
    if column is None:
        logits = _logarithms(_probabilities(table, rows, model_names))
        predicted = Categories(model_names, logits.argmax(axis=1))
    elif (chances := _as_probabilities(table[column].take(rows), column, names)) is not None:
        _refuse_blank(rows[np.isnan(chances)], column)
        logits = _logarithms(np.column_stack([1 - chances, chances]))
        classes, is_presumed = _sides_of_probability(column, names, positive, bool(label_map or has_class_ids))
        predicted = Categories(classes, (chances > 0.5).astype(np.int64))
        notes = [f"The column {column!r} was read as the probability of class {classes[1]}."]
    else:
        cure = "Name a column of predicted classes with --prediction_column."
        predicted = categories(table[column].take(rows), column, most=MOST_CLASSES, cure=cure, match_case=True)
        _refuse_blank(rows[predicted.codes == MISSING], column)
        renumbered = by_name(predicted.names, model_names)
        if column_key(column) == "prediction" and len(model_names) > 1 and (renumbered != NO_CLASS).all():
            try:
                logits = _logarithms(_probabilities(table, rows, model_names))
                predicted = Categories(model_names, renumbered[predicted.codes])
            except InputError as error:  # the classes can be scored without them
                notes = [f"The probabilities are not used. {error}"]
    match = match_labels(predicted.names, names, label_map, complete=False, has_class_ids=has_class_ids)
    match = replace(match, is_presumed=is_presumed)
    return Stored(column or "probabilities", match.targets[predicted.codes], logits, match, notes)


def _sides_of_probability(
    column: str, names: Sequence[str], positive: int | None, has_ids: bool
) -> tuple[list[str], bool]:
    """The class that a lone probability is not of, the one that it is of, and whether that is only presumed."""
    words = re.sub(r"[\W_]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column)).casefold()
    named = [name for name in names if re.sub(r"[\W_]+", " ", f" {name} ").casefold() in f" {words} "]
    # Of "spam" and "not spam", the longer is meant.
    if named and all(name.casefold() in max(named, key=len).casefold() for name in named):
        positive = names.index(max(named, key=len))
    if len(names) < 2 or (positive is None and (has_ids or set(value_keys(names)) == {"0", "1"})):
        return ["0", "1"], False
    if (flagged := evident_positive(names) if positive is None else positive) is None:
        raise InputError(
            f"The column {column!r} could be the probability of either class. Say which, with --positive_label "
            f"{shlex.quote(names[0])} or --positive_label {shlex.quote(names[1])}."
        )
    return [names[1 - flagged], names[flagged]], positive is None


def stored_answers(
    table: pa.Table,
    rows: np.ndarray,
    column: str | None,
    names: Sequence[str],
    label_map: list[str] | None,
    has_class_ids: bool,
) -> Stored:
    """For several labels: a column `probability_LABEL` for each, or one of the predicted labels' names, or both."""
    logits, model_names = None, _with_probabilities(table.column_names)
    if model_names and column_key(column or "prediction") == "prediction":
        columns = match_labels(model_names, names, label_map, has_class_ids=has_class_ids).model_columns()
        chances = _probabilities(table, rows, [model_names[header] for header in columns])
        logits = _logarithms(chances) - _logarithms(1 - chances)
        if column is None:
            return Stored("probabilities", logits > 0, logits)
    lists = names_in_cells(table[column].take(rows), str(column))
    found = categories(lists.flatten(), str(column), most=MOST_CLASSES, cure="Name another --prediction_column.")
    match = match_labels(found.names, names, label_map, complete=False, has_class_ids=has_class_ids)
    targets = np.append(match.targets, MISSING)[found.codes]
    answers, of_item = np.zeros((len(rows), len(names)), dtype=bool), pa.compute.list_parent_indices(lists).to_numpy()
    answers[of_item[targets >= 0], targets[targets >= 0]] = True
    return Stored(str(column), answers, logits)


def _with_probabilities(columns: Sequence[str]) -> list[str]:
    return [found[1] for name in columns if (found := re.fullmatch(r"(?is)probability[_ ](.+)", name))]


def _probabilities(table: pa.Table, rows: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    columns = {
        name: numbers(table[name], name)[rows]
        for name in (find_column(table.column_names, PROBABILITY + class_name) for class_name in classes)
    }
    for name, values in columns.items():
        _refuse_blank(rows[np.isnan(values)], name)
        if values.min() < 0 or values.max() > 1:
            raise InputError(f"The column {name!r} holds values outside 0 to 1. Store probabilities, or rename it.")
    return np.column_stack(list(columns.values()))


def _logarithms(probabilities: np.ndarray) -> np.ndarray:
    return np.log(probabilities.clip(SMALLEST_PROBABILITY))


def _as_probabilities(column: Column, name: str, label_names: Sequence[str]) -> np.ndarray | None:
    """A two-class model's. None for a column of classes."""
    cure = "Name a column of predicted classes with --prediction_column."
    if holds_lists(column):
        raise InputError(f"The column {name!r} holds a list in each row. Store its argmax. {cure}")
    sample = {cell.strip() for cell in as_text(column, name).drop_null().unique()[:SAMPLED_CELLS].to_pylist()}
    if {cell for cell in sample if NUMBER.fullmatch(cell) and float(cell.replace(",", ".")) % 1} <= set(label_names):
        return None
    scores = numbers(column, name)
    if len(label_names) > 2 or np.nanmin(scores) < 0 or np.nanmax(scores) > 1:
        raise InputError(f"The column {name!r} holds scores that are not a two-class model's probabilities. {cure}")
    return scores


def _refuse_blank(rows: np.ndarray, name: str) -> None:
    if len(rows):
        raise InputError(
            f"The column {name!r} has no prediction in {len(rows):,} of the rows (data row "
            f"{listing(list(rows + 1), 5)}). Fill them in, or remove those rows."
        )
