"""Accuracy by group, and the group table: one split's entry in `results.json`."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from hf_margctrl.metrics.attributes import Attributes
from hf_margctrl.metrics.intervals import effective_size, exact_interval, wilson_interval
from hf_margctrl.metrics.logits import margins, per_class

# Each selection rule, and the entry of the table that it maximises.
SELECTION_METRICS = {
    "worst-group": "worst_group_accuracy",
    "label-balanced": "label_balanced_accuracy",
    "worst-class": "worst_class_accuracy",
}
AVERAGES = ("accuracy", "train_weighted_accuracy", *SELECTION_METRICS.values())

GroupKey = tuple[str, tuple[tuple[str, str], ...]]


class Groups:
    """Sets of rows, which may overlap or leave rows out: row `rows[i]` is in the group with the id `groups[i]`.

    Ids are small whole numbers. Results have one entry for each of `ids`, the groups that have rows.
    """

    def __init__(self, rows: np.ndarray, groups: np.ndarray, n_rows: int) -> None:
        counts = np.bincount(groups)
        self.ids = np.flatnonzero(counts)
        self.rows, self.groups, self.sizes, self.n_rows = rows, groups, counts[self.ids], n_rows

    @classmethod
    def of(cls, labels: np.ndarray, attributes: Attributes | None = None) -> Self:
        """Label x attribute, or without `attributes` the classes."""
        attributes = attributes or Attributes.none(len(labels))
        return cls(attributes.rows, attributes.groups(labels), len(labels))

    @property
    def numbers(self) -> np.ndarray:
        """`groups`, numbered from 0 without gaps."""
        return np.searchsorted(self.ids, self.groups)

    @property
    def is_whole(self) -> bool:
        """Whether the groups together are as large as the split."""
        return len(self.rows) >= self.n_rows

    def sums(self, values: np.ndarray) -> np.ndarray:
        """From one value a row to one a group, along the last axis."""
        if values.ndim > 1:
            return np.stack([self.sums(line) for line in values])
        return np.bincount(self.groups, weights=values[self.rows])[self.ids]

    def means(self, values: np.ndarray) -> np.ndarray:
        return self.sums(values) / self.sizes

    def effective_sizes(self, values: np.ndarray, units: np.ndarray | None) -> np.ndarray:
        if units is None or not len(self.ids):
            return self.sizes
        members = np.split(self.rows[np.argsort(self.groups, kind="stable")], self.sizes.cumsum()[:-1])
        return np.array([effective_size(values[rows], units[rows]) for rows in members])


def selection_scores(correct: np.ndarray, labels: np.ndarray, attributes: Attributes | None) -> dict[str, np.ndarray]:
    """By selection rule, the score of each line of `correct` (classifiers, rows)."""
    classes = Groups.of(labels).means(correct)
    scores = {"label-balanced": classes.mean(axis=-1), "worst-class": classes.min(axis=-1)}
    if attributes and len(attributes.rows):
        scores["worst-group"] = Groups.of(labels, attributes).means(correct).min(axis=-1)
    return scores


def label_means(correct: np.ndarray, classes: np.ndarray, attributes: Attributes | None) -> dict[str, float]:
    """For the cells of several labels, the mean over labels of the worst score. The rarest alone would be all noise."""
    means = {}
    for rule, grouping in {"worst-class": None, **({"worst-group": attributes} if attributes else {})}.items():
        if len((groups := Groups.of(classes, grouping)).ids):
            starts = np.unique(groups.ids // (2 * len(grouping.cells) if grouping else 2), return_index=True)[1]
            means[f"mean_{SELECTION_METRICS[rule]}"] = float(np.minimum.reduceat(groups.means(correct), starts).mean())
    return means


def group_key(group: Mapping[str, Any]) -> GroupKey:
    """What identifies an entry of a table's `groups` across splits and runs."""
    return group["label"], tuple(group["attributes"].items())


def group_name(group: Mapping[str, Any]) -> str:
    return ", ".join([group["label"], *(f"{column}={value}" for column, value in group["attributes"].items())])


def group_sizes(labels: np.ndarray, label_names: Sequence[str], attributes: Attributes | None) -> dict[GroupKey, int]:
    attributes = attributes or Attributes.none(len(labels))
    keys = [(label, tuple(cell.items())) for label in label_names for cell in attributes.cells]
    return dict(zip(keys, np.bincount(attributes.groups(labels), minlength=len(keys)).tolist(), strict=True))


def group_table(
    *,
    labels: np.ndarray,
    label_names: Sequence[str],
    logits: np.ndarray | None = None,
    predictions: np.ndarray | None = None,
    attributes: Attributes | None = None,
    train_sizes: Mapping[GroupKey, int] | None = None,
    row_margins: np.ndarray | None = None,
    units: np.ndarray | None = None,
) -> dict[str, Any]:
    """Score one split from `logits`, or from `predictions` (then with losses and margins only if those are given).

    Without `attributes` the groups are the classes and `worst_group_accuracy` is None. A group with no rows is listed
    with an accuracy of None, and takes no part in any minimum or average.
    """
    if predictions is None:
        if logits is None:
            raise TypeError("group_table needs logits or predictions")
        predictions = per_class(logits).argmax(axis=1)
    correct = predictions == labels
    row_values = {"accuracy": correct}
    row_margins = row_margins if logits is None else margins(logits, labels)
    if row_margins is not None:
        row_values |= {"loss": np.logaddexp(0, -row_margins), "margin": row_margins}

    classes = _entries(Groups.of(labels), label_names, [{}], row_values, units)
    groups = (
        _entries(Groups.of(labels, attributes), label_names, attributes.cells, row_values, units)
        if attributes
        else classes
    )
    class_accuracies = [entry["accuracy"] for entry in classes if entry["n"]]
    scored = [group for group in groups if group["n"]] if attributes else []
    worst = min(scored, key=lambda group: group["accuracy"], default=None)
    return {
        "n": len(labels),
        "accuracy": float(correct.mean()),
        "worst_group_accuracy": worst["accuracy"] if worst else None,
        "worst_class_accuracy": min(class_accuracies),
        "label_balanced_accuracy": float(np.mean(class_accuracies)),
        "group_balanced_accuracy": float(np.mean([group["accuracy"] for group in scored])) if scored else None,
        "train_weighted_accuracy": _train_weighted(groups, train_sizes),
        "loss": float(row_values["loss"].mean()) if "loss" in row_values else None,
        "worst_group": worst,
        "overlapping": bool(attributes and attributes.overlapping),
        "groups": groups,
        "warnings": _collapse_warnings(predictions, label_names, len(class_accuracies)),
    }


def _entries(
    groups: Groups,
    label_names: Sequence[str],
    cells: list[dict[str, str]],
    row_values: dict[str, np.ndarray],
    units: np.ndarray | None,
) -> list[dict[str, Any]]:
    empty = {"n": 0} | dict.fromkeys([*row_values, "interval", "exact_interval"])
    entries: list[dict[str, Any]] = [
        {"label": name, "attributes": cell, **empty} for name in label_names for cell in cells
    ]
    columns = {"n": groups.sizes} | {name: groups.means(values) for name, values in row_values.items()}
    accuracy, sizes = columns["accuracy"], groups.effective_sizes(row_values["accuracy"], units)
    columns["exact_interval"] = np.column_stack(exact_interval(accuracy, sizes))
    columns["interval"] = columns["exact_interval"]
    if units is None:
        columns["interval"] = np.column_stack(wilson_interval(np.rint(accuracy * sizes), sizes))
    for name, column in columns.items():
        for group, value in zip(groups.ids, column.tolist(), strict=True):
            entries[group][name] = value
    return entries


def _train_weighted(groups: list[dict[str, Any]], train_sizes: Mapping[GroupKey, int] | None) -> float | None:
    """The accuracy to expect if the groups had the shares that they have in training."""
    weighted = [(group["accuracy"], (train_sizes or {}).get(group_key(group), 0)) for group in groups if group["n"]]
    total = sum(size for _, size in weighted)
    return sum(accuracy * size for accuracy, size in weighted) / total if total else None


def shortcut_and_leftover_margins(
    groups: Sequence[Mapping[str, Any]], train_sizes: Mapping[GroupKey, int] | None
) -> dict[str, float]:
    """As in Puli et al. 2023: a class's largest training group has the shortcut, and its others are left over."""
    sides: dict[str, list[float]] = {"shortcut_margin": [], "leftover_margin": []}
    for label in dict.fromkeys(group["label"] for group in groups):
        of_class = [group for group in groups if group["label"] == label and group["n"]]
        sizes = [(train_sizes or {}).get(group_key(group), 0) for group in of_class]
        for group, size in zip(of_class, sizes, strict=True):
            sides["shortcut_margin" if size == max(sizes) else "leftover_margin"].append(group["margin"])
    return {side: float(np.mean(found)) for side, found in sides.items()} if all(sides.values()) else {}


def _collapse_warnings(predictions: np.ndarray, label_names: Sequence[str], classes_present: int) -> list[str]:
    only = int(predictions[0])
    if classes_present < 2 or (predictions != only).any() or not 0 <= only < len(label_names):
        return []
    return [
        f"Only one class was predicted ({label_names[only]!r}). If this model is being trained, try --balance class, "
        "another learning rate or more epochs."
    ]
