"""Which of the data's classes each of a model's classes means. The scores never take part in the choice."""

import math
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from hf_margctrl.data.columns import listing
from hf_margctrl.data.roles.no_label import doubtful_markers
from hf_margctrl.data.values import TRUTH, value_keys
from hf_margctrl.errors import InputError, unknown
from hf_margctrl.metrics.cells import cell_classes
from hf_margctrl.metrics.thresholds import evident_positive, log_odds_of

NO_CLASS = -1
MOST_PAIRS_ADVISED = 200

MOST_READINGS = 6

FAR_BELOW_CHANCE = 0.75  # as a share of what guessing scores
UNNAMED = re.compile(r"(?:label[_ ]?)?([0-9]+)", re.IGNORECASE)


@dataclass(frozen=True)
class LabelMatch:
    """The model's class `i` is the data's class `targets[i]`, or `NO_CLASS`."""

    model_names: Sequence[str]
    data_names: Sequence[str]
    targets: np.ndarray
    is_presumed: bool = False  # by a convention, which the scores may belie

    @classmethod
    def same(cls, names: Sequence[str]) -> "LabelMatch":
        return cls(names, names, np.arange(len(names)))

    def pairs(self) -> dict[str, str]:
        matched = zip(self.model_names, self.targets, strict=True)
        return {name: self.data_names[target] for name, target in matched if target != NO_CLASS}

    def describe(self) -> str:
        return listing([f"{model} -> {data}" for model, data in self.pairs().items()])

    def refuse_if_belied(self, labels: np.ndarray, predictions: np.ndarray) -> None:
        """The scores choose no pairing, but can show that a presumed one is in doubt."""
        if self.is_presumed and is_far_below_chance(labels, predictions):
            raise InputError(
                f"With the classes paired as usual ({self.describe()}), the predictions are far worse than chance, so "
                f"they may mean others. {readings(self.model_names, self.data_names)}"
            )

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
        warnings: list[str] = []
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
    model_names: Sequence[str],
    data_names: Sequence[str],
    label_map: Sequence[str] | None,
    *,
    complete: bool = True,
    has_class_ids: bool = False,
    is_in_data_order: bool = False,
) -> LabelMatch:
    """Follow `label_map`, then names, then ids where both sides state them. Anything else is refused.

    `complete` is false for predictions, which show only the classes that were predicted at least once. With
    `has_class_ids` the data's order is its own. `is_in_data_order` is for a function's nameless columns.
    """
    explicit = _read_map(label_map or [], model_names, data_names, complete)
    targets = by_name(model_names, data_names)
    targets[list(explicit)] = list(explicit.values())
    if (
        len(data_names) == 2
        and list(model_names) == cell_classes(model_names[-1:])
        and targets[0] == NO_CLASS != targets[1]
    ):
        targets[0] = 1 - targets[1]  # the other side of a single logit
    matched = targets != NO_CLASS
    if matched.all() or len(set(targets[matched])) == len(data_names):
        return LabelMatch(model_names, data_names, targets)
    if not matched.any():
        if (by_id := _by_id(model_names, data_names, complete, has_class_ids)) is not None:
            return LabelMatch(model_names, data_names, by_id, is_presumed=_ids(model_names) is None)
        if is_in_data_order and len(model_names) == len(data_names):
            return LabelMatch(model_names, data_names, np.arange(len(data_names)), is_presumed=True)
    unmatched = [name for name, found in zip(model_names, matched, strict=True) if not found]
    free = [name for index, name in enumerate(data_names) if index not in targets]
    if advice := _offset_advice(model_names, data_names) if not label_map else None:
        unmatched, free = list(model_names), list(data_names)
    raise InputError(
        f"The predicted classes {listing(unmatched, 10)} could not be matched by name to the data's "
        f"{listing(free, 10)}. {advice or readings(unmatched, free)}"
    )


def readings(model_names: Sequence[str], data_names: Sequence[str]) -> str:
    """The `--label_map` for each way to pair these, where there are few."""
    if not 0 < math.perm(len(data_names), len(model_names)) <= MOST_READINGS:
        return f"Say what each one means, in the form --label_map {f'{model_names[0]}=CLASS'!r} ..."
    ways = permutations(data_names, len(model_names))
    return (
        f"Say what each one means: {', or '.join(_as_flag(list(zip(model_names, way, strict=True))) for way in ways)}"
    )


def is_far_below_chance(labels: np.ndarray, predictions: np.ndarray) -> bool:
    recalls = [np.mean(predictions[labels == label] == label) for label in np.unique(labels)]
    return len(recalls) > 1 and bool(np.sum(recalls) < FAR_BELOW_CHANCE)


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
        moved = {number + shift for number in model_ids}
        if moved <= set(names) or moved > set(names):
            pairs = [(name, names.get(number + shift)) for name, number in zip(model_names, model_ids, strict=True)]
            cause = f"If the two count from different numbers, with an offset of {shift:+}"
            return f"{cause}, pass {_as_flag([(model, data) for model, data in pairs if data])}"
    if len(model_ids) == len(data_ids) and set(model_ids) != set(data_ids):  # such as 0, 1 and -1, 1
        ordered = sorted(zip(model_ids, model_names, strict=True))
        pairs = [(name, names[in_order]) for (_, name), in_order in zip(ordered, sorted(names), strict=True)]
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


def _by_id(
    model_names: Sequence[str], data_names: Sequence[str], complete: bool, has_class_ids: bool
) -> np.ndarray | None:
    model_ids, data_ids = _ids(model_names), _ids(data_names)
    if model_ids is None:
        # A file's 0 and 1 need not be the model's, unless the model's names say no and yes as well.
        if not (complete and data_ids and evident_positive(model_names) == 1):
            return None
        model_ids = [0, 1]
    if data_ids is None and has_class_ids:
        data_ids = list(range(len(data_names)))
    if data_ids is None or not (set(data_ids) <= set(model_ids) or (not complete and set(model_ids) <= set(data_ids))):
        return None
    position = {class_id: index for index, class_id in enumerate(data_ids)}
    return np.array([position.get(class_id, NO_CLASS) for class_id in model_ids])


def _ids(names: Sequence[str]) -> list[int] | None:
    """The numbers in names such as LABEL_0, 0 or false. None where the classes have real names."""
    ids = [int(match[1]) for name in names if (match := UNNAMED.fullmatch(TRUTH.get(name.casefold(), name)))]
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
