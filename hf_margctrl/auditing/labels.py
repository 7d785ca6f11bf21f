"""Which of the data's classes each of a model's classes means. The scores never take part in the choice."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hf_margctrl.data.columns import listing
from hf_margctrl.data.prepare.no_label import doubtful_markers
from hf_margctrl.data.values import value_keys
from hf_margctrl.errors import InputError, unknown
from hf_margctrl.metrics.thresholds import log_odds_of

NO_CLASS = -1
MOST_PAIRS_ADVISED = 200
UNNAMED = re.compile(r"(?:label[_ ]?)?([0-9]+)", re.IGNORECASE)


@dataclass(frozen=True)
class LabelMatch:
    """The model's class `i` is the data's class `targets[i]`, or `NO_CLASS`."""

    model_names: Sequence[str]
    data_names: Sequence[str]
    targets: np.ndarray
    by_position: bool = False

    @classmethod
    def same(cls, names: Sequence[str]) -> "LabelMatch":
        return cls(names, names, np.arange(len(names)))

    def pairs(self) -> dict[str, str]:
        matched = zip(self.model_names, self.targets, strict=True)
        return {name: self.data_names[target] for name, target in matched if target != NO_CLASS}

    def describe(self) -> str:
        return listing([f"{model} -> {data}" for model, data in self.pairs().items()])

    def in_data_order(self, logits: np.ndarray) -> np.ndarray | None:
        """The logits with a column for each of the data's classes. None unless the classes pair off one to one."""
        one_to_one = sorted(self.targets.tolist()) == list(range(len(self.data_names)))
        return logits[:, np.argsort(self.targets)] if one_to_one else None

    def model_columns(self) -> np.ndarray:
        """For several labels: the model's output for each of the data's."""
        counts = np.bincount(self.targets[self.targets != NO_CLASS], minlength=len(self.data_names))
        if unpaired := [name for name, count in zip(self.data_names, counts, strict=True) if count != 1]:
            raise InputError(
                f"The label {listing(unpaired, 5)} is not exactly one of the model's: {listing(self.model_names, 10)}. "
                "Pair them with --label_map, or take it out of the data."
            )
        return np.argsort(self.targets, kind="stable")[-len(self.data_names) :]

    def log_odds(self, logits: np.ndarray, positive: int | None) -> np.ndarray | None:
        """Of one of the data's classes, which several of the model's may mean."""
        is_positive = self.targets == positive
        return log_odds_of(logits, is_positive) if 0 < is_positive.sum() < len(is_positive) else None

    def data_names_in_model_order(self) -> list[str]:
        """A class that the data lacks keeps the model's name. Each of the data's must be exactly one of the model's."""
        counts = np.bincount(self.targets[self.targets != NO_CLASS], minlength=len(self.data_names))
        if unpaired := [name for name, count in zip(self.data_names, counts, strict=True) if count != 1]:
            raise InputError(
                f"Repair keeps the model's classes ({listing(self.model_names, 10)}), and {listing(unpaired, 5)} is "
                "not exactly one of them. Pair them with --label_map, or use `hf-margctrl train` for a new head."
            )
        return [self.pairs().get(name, name) for name in self.model_names]

    def warnings(self, is_multi_label: bool = False) -> list[str]:
        warnings = []
        if self.by_position:
            warnings.append(
                f"The label names could not be matched, so they were paired by position ({self.describe()}). If that "
                "is wrong, give --label_map."
            )
        if is_multi_label:  # a label that the data lacks is simply not scored
            return warnings
        if spare := [name for name, target in zip(self.model_names, self.targets, strict=True) if target == NO_CLASS]:
            warnings.append(f"The data has no class {listing(spare, 5)}. Predicting one of these counts as a mistake.")
        if lacking := [self.data_names[i] for i in np.setdiff1d(np.arange(len(self.data_names)), self.targets)]:
            warnings.append(f"No predicted class means {listing(lacking, 5)}, so those rows are all mistakes.")
            if markers := [name for name in doubtful_markers(self.data_names) if name in lacking]:
                warnings[-1] += f" If they have no label, pass --unlabelled {shlex.join(markers)}."
        is_by_name = all(model == data for model, data in self.pairs().items())
        if (spare or lacking) and is_by_name and (advice := _offset_advice(self.model_names, self.data_names)):
            warnings[-1] += f" {advice}"
        return warnings


def match_labels(
    model_names: Sequence[str], data_names: Sequence[str], label_map: Sequence[str] | None, *, complete: bool = True
) -> LabelMatch:
    """Follow `label_map`, then names, and position only where one side has no names.

    `complete` is false for stored predictions, which show only the classes that were predicted at least once.
    """
    explicit = _read_map(label_map or [], model_names, data_names, complete)
    targets = by_name(model_names, data_names)
    targets[list(explicit)] = list(explicit.values())
    matched = targets != NO_CLASS
    if matched.all() or len(set(targets[matched])) == len(data_names):
        return LabelMatch(model_names, data_names, targets)
    if not matched.any() and (by_position := _by_position(model_names, data_names, complete)) is not None:
        return LabelMatch(model_names, data_names, by_position, by_position=True)
    unmatched = [name for name, found in zip(model_names, matched, strict=True) if not found]
    free = [name for index, name in enumerate(data_names) if index not in targets]
    # Only the last pair left is no guess.
    example = f"{unmatched[0]}={free[0] if len(free) == 1 else 'CLASS'}"
    advice = _offset_advice(model_names, data_names) if not label_map else None
    if advice:
        unmatched, free = list(model_names), list(data_names)
    raise InputError(
        f"The predicted classes {listing(unmatched, 10)} could not be matched by name to the data's "
        f"{listing(free, 10)}. {advice or f'Say what each one means, in the form --label_map {example!r} ...'}"
    )


def _offset_advice(model_names: Sequence[str], data_names: Sequence[str]) -> str | None:
    """Where two numberings of the classes start at different numbers, the whole map from one to the other."""
    model_ids, data_ids = _numbers(model_names), _numbers(data_names)
    if not model_ids:
        return None
    if data_ids is None:  # named classes, counted from 1
        data_ids, shifts = list(range(len(data_names))), [-1]
    else:
        shifts = [min(data_ids) - min(model_ids), max(data_ids) - max(model_ids)]
    names = dict(zip(data_ids, data_names, strict=True))
    for shift in filter(None, shifts):
        moved = {own + shift for own in model_ids}
        if moved <= set(names) or moved > set(names):
            pairs = [(name, names.get(own + shift)) for name, own in zip(model_names, model_ids, strict=True)]
            cause = f"If the two count from different numbers, with an offset of {shift:+}"
            return f"{cause}, pass {_as_flag([(model, data) for model, data in pairs if data])}"
    if len(model_ids) == len(data_ids) and set(model_ids) != set(data_ids):  # such as 0, 1 and -1, 1
        ordered = sorted(zip(model_ids, model_names, strict=True))
        pairs = [(name, names[own]) for (_, name), own in zip(ordered, sorted(names), strict=True)]
        return f"If they stand in the same order, pass {_as_flag(pairs)}"
    return None


def _numbers(names: Sequence[str]) -> list[int] | None:
    return [int(name) for name in names] if all(re.fullmatch("-?[0-9]+", name) for name in names) else _ids(names)


def _as_flag(pairs: Sequence[tuple[str, str | None]]) -> str:
    # Without its spaces, a pair that starts with a minus sign would be taken for a flag.
    entries = [f"{model} = {data}" if model.startswith("-") else f"{model}={data}" for model, data in pairs]
    more = " ..." * (len(entries) > MOST_PAIRS_ADVISED)
    return f"--label_map {shlex.join(entries[:MOST_PAIRS_ADVISED])}{more}"


def check_map(label_map: Sequence[str] | None, data_names: Sequence[str]) -> None:
    """The part of `--label_map` that can be checked before the model is loaded."""
    _read_map(label_map or [], [], data_names, complete=False)


def by_name(model_names: Sequence[str], data_names: Sequence[str]) -> np.ndarray:
    names = [*model_names, *data_names]
    # A hyphen between words goes, and a minus sign stays.
    keys = [re.sub(r"(?<=[^\W\d])[ _-]+", "", key or name) for key, name in zip(value_keys(names), names, strict=True)]
    exact = {name: index for index, name in enumerate(data_names)}
    loose = {key: index for index, key in enumerate(keys[len(model_names) :])}
    if len(loose) < len(exact):
        loose = {}  # the data's classes differ only in case or spacing
    found = [exact.get(name, loose.get(key, NO_CLASS)) for name, key in zip(model_names, keys, strict=False)]
    return np.array(found, dtype=np.int64)


def _by_position(model_names: Sequence[str], data_names: Sequence[str], complete: bool) -> np.ndarray | None:
    model_ids, data_ids = _ids(model_names), _ids(data_names)
    if model_ids is None and (data_ids is None or not complete):
        return None
    model_ids = model_ids or list(range(len(model_names)))
    if data_ids is None or not set(data_ids) <= set(model_ids):
        data_ids = list(range(len(data_names)))
        if not set(model_ids) <= set(data_ids) or (complete and len(model_ids) < len(data_ids)):
            return None
    position = {class_id: index for index, class_id in enumerate(data_ids)}
    return np.array([position.get(class_id, NO_CLASS) for class_id in model_ids])


def _ids(names: Sequence[str]) -> list[int] | None:
    """The numbers in names such as LABEL_0 or 0. None where the classes have real names."""
    ids = [int(match[1]) for name in names if (match := UNNAMED.fullmatch(name))]
    return ids if len(ids) == len(names) else None


def _read_map(
    entries: Sequence[str], model_names: Sequence[str], data_names: Sequence[str], complete: bool
) -> dict[int, int]:
    pairs: dict[int, int] = {}
    for entry in entries:
        source, separator, target = map(str.strip, entry.partition("="))
        if not separator:
            raise InputError(f"Cannot read --label_map {entry}. Give each pair as MODEL_CLASS=DATA_CLASS.")
        source_index, target_index = (
            find_class(source, model_names, by_id=complete),
            find_class(target, data_names, by_id=True),
        )
        if target_index == NO_CLASS:
            raise unknown("class of the data in --label_map", target, data_names)
        if source_index == NO_CLASS:
            if complete:
                raise unknown("class of the model in --label_map", source, model_names)
        elif pairs.setdefault(source_index, target_index) != target_index:
            raise InputError(f"--label_map gives {source!r} two meanings. Name each of the model's classes once.")
    return pairs


def find_class(wanted: str, names: Sequence[str], *, by_id: bool) -> int:
    index = int(by_name([wanted], names)[0])
    is_id = by_id and wanted.isdecimal() and int(wanted) < len(names) and not all(map(str.isdecimal, names))
    return int(wanted) if index == NO_CLASS and is_id else index
