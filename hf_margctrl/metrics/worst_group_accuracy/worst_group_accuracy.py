"""Worst-group accuracy as an `evaluate` module. It imports nothing from hf_margctrl, so that it runs as a Space."""

import json
import math
from collections import Counter
from collections.abc import Callable, Iterable
from statistics import NormalDist, fmean
from typing import Any

import datasets
import evaluate

DESCRIPTION = """
The lowest accuracy over groups, where a group is a label crossed with an attribute value. A classifier that leans on
a shortcut scores well on average and badly on the group for which the shortcut points the wrong way.
"""

INPUTS = """
Args:
    predictions: each row's predicted class, as an integer or a string. For several labels a row, a list of their
        names, or a 0 or 1 for each label.
    references: each row's true class, in the same form. Among 0 and 1, a gap or -1 is ignored.
    groups: each row's attribute, as an integer or a string. For overlapping groups, a list of those that apply.
Returns:
    worst_group_accuracy: the lowest accuracy of a group.
    worst_group: that group's entry of `per_group`.
    overall_accuracy: the share of all rows that are right.
    label_balanced_accuracy: the mean of the classes' accuracies.
    per_group: `label`, `attribute`, `n`, `accuracy` and 95% Wilson `interval` of each group that has rows.
Example:
    >>> metric.compute(predictions=[0, 1, 1, 1], references=[0, 0, 0, 1], groups=["a", "a", "b", "b"])["worst_group"]
    {'label': '0', 'attribute': 'b', 'n': 1, 'accuracy': 0.0, 'interval': [0.0, 0.79...]}
"""

CITATION = """
@inproceedings{sagawa2020distributionally,
  title={Distributionally Robust Neural Networks for Group Shifts: On the Importance of Regularization for Worst-Case
         Generalization},
  author={Sagawa, Shiori and Koh, Pang Wei and Hashimoto, Tatsunori B. and Liang, Percy},
  booktitle={International Conference on Learning Representations},
  year={2020}
}
"""

SEVERAL = "\x1f"  # starts the text of a row that has a list of labels
Z_95 = NormalDist().inv_cdf(0.975)


class WorstGroupAccuracy(evaluate.Metric):
    def __init__(self, *, num_process: int = 1, keep_in_memory: bool = False, **options: Any) -> None:
        # A lone process needs no cache file, and so cannot meet another job's.
        super().__init__(num_process=num_process, keep_in_memory=keep_in_memory or num_process == 1, **options)

    def _info(self) -> evaluate.MetricInfo:
        # Everything is stored as text: an integer feature would silently read 0.9 as 0, and "01" as "1".
        features = datasets.Features(dict.fromkeys(["predictions", "references", "groups"], datasets.Value("string")))
        return evaluate.MetricInfo(
            description=DESCRIPTION, citation=CITATION, inputs_description=INPUTS, features=features
        )

    def add(self, *, prediction: Any = None, reference: Any = None, **inputs: Any) -> None:
        """Add one row."""
        row = {"predictions": prediction, "references": reference, **inputs}
        self.add_batch(**{name: [value] for name, value in row.items()})

    def add_batch(self, *, predictions: Any = None, references: Any = None, groups: Any = None) -> None:
        """Add rows, given as lists, arrays, tensors or columns."""
        batch = {
            "predictions": _column_as_text("predictions", predictions, _class_text),
            "references": _column_as_text("references", references, _reference_text),
            "groups": _column_as_text("groups", groups, _attributes_text),
        }
        lengths = {name: len(column) for name, column in batch.items()}
        if len(set(lengths.values())) > 1:
            raise ValueError(f"The inputs differ in length: {lengths}. Give each row one of each.")
        # The empty batch opens the writer. The rows then skip the base class's slow encoding of each value.
        super().add_batch(**{name: [] for name in batch})
        self.writer.write_batch(batch)

    def _compute(self, predictions: list[str], references: list[str], groups: list[str]) -> dict[str, Any]:
        if not references:
            raise ValueError("There are no rows to score.")
        if any(text.startswith(SEVERAL) for text in (*predictions, *references)):
            predictions, references, groups = _as_cells(predictions, references, groups)
        if {_are_all_ids(predictions), _are_all_ids(references)} == {True, False} and not {*predictions} & {
            *references
        }:
            raise ValueError(
                f"One of predictions ({predictions[0]!r}) and references ({references[0]!r}) holds ids and the other "
                "names. Give both in one form; an evaluator takes `label_mapping` for this."
            )
        right = map(str.__eq__, predictions, references)
        by_class: dict[str, list[int]] = {}
        by_group: dict[tuple[str, str], list[int]] = {}
        for (label, attributes, is_right), count in Counter(zip(references, groups, right, strict=True)).items():
            by_class.setdefault(label, [0, 0])[is_right] += count
            for attribute in json.loads(attributes):
                by_group.setdefault((label, attribute), [0, 0])[is_right] += count
        if not by_group:
            raise ValueError("No row has an attribute, so there are no groups. Every list in `groups` is empty.")
        table = [_group_entry(*group, *counts) for group, counts in sorted(by_group.items())]
        worst = min(table, key=lambda group: group["accuracy"])
        return {
            "worst_group_accuracy": worst["accuracy"],
            "worst_group": worst,
            "overall_accuracy": sum(right for _, right in by_class.values()) / len(references),
            "label_balanced_accuracy": fmean(right / (wrong + right) for wrong, right in by_class.values()),
            "per_group": table,
        }


def _as_cells(predictions: list[str], references: list[str], groups: list[str]) -> list[list[str]]:
    """Each row and label as a row of its own, of the class "x" or "not x"."""
    if not all(text.startswith(SEVERAL) for text in (*predictions, *references)):
        raise ValueError(
            "Some rows have a list, and some one class. For several labels give every row a list, and of logits take "
            "the argmax first."
        )
    lists = {text: json.loads(text[1:]) for text in {*predictions, *references}}
    names = {name for items in lists.values() for name in items}
    if names <= {"0", "1", "-1"} and len(set(map(len, lists.values()))) == 1:
        answers = {
            text: {str(label): answer_of_label for label, answer_of_label in enumerate(items)}
            for text, items in lists.items()
        }
    elif "-1" in names or any(len(set(items)) < len(items) for items in lists.values()):
        raise ValueError("Give every row the names of its labels, or every row a 0 or 1 for each label.")
    else:
        answers = {text: {name: str(int(name in items)) for name in names} for text, items in lists.items()}
    cells = [
        (*(label if side == "1" else f"not {label}" for side in (answers[predicted][label], answer)), attributes)
        for predicted, true, attributes in zip(predictions, references, groups, strict=True)
        for label, answer in answers[true].items()
        if answer != "-1"
    ]
    return [[cell[part] for cell in cells] for part in range(3)]


def _group_entry(label: str, attribute: str, wrong: int, right: int) -> dict[str, Any]:
    n = wrong + right
    centre = (right + Z_95**2 / 2) / (n + Z_95**2)
    half_width = Z_95 * math.sqrt(right * wrong / n + Z_95**2 / 4) / (n + Z_95**2)
    interval = [centre - half_width if right else 0.0, centre + half_width if wrong else 1.0]
    return {"label": label, "attribute": attribute, "n": n, "accuracy": right / n, "interval": interval}


def _are_all_ids(classes: list[str]) -> bool:
    return all(text.isdecimal() for text in set(classes))


class _Missing(Exception):
    """A row has no value."""


def _column_as_text(name: str, column: Iterable[Any] | None, as_text: Callable[[Any], str]) -> list[str]:
    if column is None or isinstance(column, str):
        raise ValueError(f"`{name}` needs one value for each row.")
    known: dict[Any, str] = {}  # few values are distinct, so each is converted once
    texts, missing = [], 0
    for value in _plain(column):
        key = tuple(value) if isinstance(value, list | set) else value
        try:
            if not isinstance(key, str | int | tuple):
                texts.append(as_text(value))
            else:
                texts.append(known[key] if key in known else known.setdefault(key, as_text(value)))
        except _Missing:
            missing += 1
        except TypeError as error:
            raise ValueError(f"`{name}` holds {value!r}. {error}") from None
    if missing:
        raise ValueError(
            f"`{name}` has {missing} missing row{'s' if missing > 1 else ''}. Fill in a value such as 'unknown', "
            "or remove those rows."
        )
    return texts


def _plain(value: Any) -> Any:
    """Python values in place of NumPy's, torch's, pandas' and Arrow's."""
    if isinstance(value, datasets.Column):
        value = value[:]
    for method in ("to_pylist", "tolist"):
        if hasattr(value, method):
            return getattr(value, method)()
    return value


def _value_text(value: Any) -> str:
    value = _plain(value)
    # pandas' missing value is known by its text, since pandas need not be imported for it.
    if value is None or str(value).strip() in ("", "<NA>") or value != value:
        raise _Missing
    is_whole = isinstance(value, int) or (isinstance(value, float) and value.is_integer())
    return str(int(value)) if is_whole else str(value)


def _class_text(value: Any) -> str:
    value = _plain(value)
    if isinstance(value, list | tuple | set):
        return SEVERAL + json.dumps(["-1" if item is None or item != item else _class_text(item) for item in value])
    text = _value_text(value)
    if not isinstance(value, str) and not text.removeprefix("-").isdecimal():
        raise TypeError("Give class ids or names, not scores: take the argmax of logits or probabilities first.")
    return text


def _reference_text(value: Any) -> str:
    text = _class_text(value)
    if not isinstance(value, str) and text.startswith("-"):
        raise TypeError("A negative id marks an unlabelled row: remove it. If it is a class, give classes as strings.")
    return text


def _attributes_text(value: Any) -> str:
    """The attributes that apply to a row, as a JSON list. A single attribute is a list of one."""
    value = _plain(value)
    return json.dumps(sorted(set(map(_value_text, value if isinstance(value, list | tuple | set) else [value]))))
