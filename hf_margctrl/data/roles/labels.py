"""One mapping from label cells to class indices, for all splits."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from hf_margctrl.data.columns import listing
from hf_margctrl.data.limits import MOST_CLASSES
from hf_margctrl.data.roles.no_label import markers_among
from hf_margctrl.data.values import MISSING, NUMBER, Categories, Column, categories, emptied, numbers, tidy, value_keys
from hf_margctrl.errors import InputError

UNLABELLED = ("-1", "-100")
MOST_FRACTIONAL_CLASSES = 10  # half stars are classes; more than that are scores
OTHER_COLUMN = "Is it the label? Choose the column of classes with --label_column."


def read_labels(
    column: Column,
    name: str,
    label_names: Sequence[str] | None = None,
    unlabelled: Sequence[str] | None = None,
    predicted: Collection[str] | None = None,
) -> Categories:
    """The classes of a column, sorted or in the order of `label_names`. Unlabelled rows get `MISSING`.

    `unlabelled` are the user's own marks for those, and `predicted` the classes of stored predictions.
    """

    def read(cells: Column) -> Categories:
        match_case = _differ_only_in_case(label_names or [])
        return categories(cells, name, most=MOST_CLASSES, cure=OTHER_COLUMN, match_case=match_case)

    found = read(column)
    stated = _stated_markers(found.names, unlabelled)
    guessed = markers_among([value for value in found.names if value not in stated], label_names or (), predicted)
    warnings = [
        f"The label {marker!r} ({(found.codes == found.names.index(marker)).sum():,} rows) is read as no label. "
        f"If it is a "
        "class, list every class in --label_names."
        for marker in guessed
    ]
    if markers := [*stated, *guessed]:  # read again, since `1` and `true` are one only in a column of two answers
        found = read(emptied(column, np.isin(found.codes, [found.names.index(marker) for marker in markers])))
    return replace(_as_classes(found, name, label_names), warnings=warnings)


def without_stated_markers(found: Categories, unlabelled: Sequence[str] | None) -> Categories:
    """`found` less these values, whose rows get `MISSING`."""
    if not (stated := _stated_markers(found.names, unlabelled)):
        return found
    kept = [value for value in found.names if value not in stated]
    codes = np.array([*(kept.index(value) if value in kept else MISSING for value in found.names), MISSING])
    return Categories(kept, codes[found.codes])


def _stated_markers(names: Sequence[str], unlabelled: Sequence[str] | None) -> list[str]:
    keys = {tidy(marker).casefold() for marker in unlabelled or ()}
    return [name for name in names if name.casefold() in keys]


def _as_classes(found: Categories, name: str, label_names: Sequence[str] | None) -> Categories:
    if label_names:
        return in_order(found, name, label_names)
    fractions = [value for value in found.names if NUMBER.fullmatch(value) and not value.lstrip("-").isdigit()]
    if len(fractions) > MOST_FRACTIONAL_CLASSES:
        raise InputError(f"The column {name!r} holds scores such as {fractions[0]}, not classes. {OTHER_COLUMN}")
    if found.names == ["-1", "0", "1"]:
        raise InputError(
            f"The column {name!r} holds -1, 0 and 1, and -1 (data row {np.argmax(found.codes == 0) + 1}) could be a "
            "class or mean unlabelled. Pass --label_names -1 0 1 to keep those rows, or --label_names 0 1 to "
            "leave them out."
        )
    negative = {value for value in found.names if value.startswith("-") and NUMBER.fullmatch(value)}
    if found.names == ["-1", "1"] or not negative <= set(UNLABELLED):
        return found
    classes = [value for value in found.names if value not in UNLABELLED]
    return in_order(found, name, classes) if negative else found


def named_indices(column: Column, name: str, names: Sequence[str]) -> Categories:
    """A column whose cells are indices into `names`, as a `datasets.ClassLabel` stores them."""
    indices = np.nan_to_num(numbers(column, name), nan=MISSING)
    wrong = (indices >= len(names)) | (indices != np.floor(indices))
    if wrong.any():
        raise InputError(
            f"The column {name!r} must hold 0 to {len(names) - 1} ({listing(names)}), but data row "
            f"{np.argmax(wrong) + 1} has {indices[np.argmax(wrong)]:g}. Correct that row."
        )
    return Categories(list(names), np.maximum(indices, MISSING).astype(np.int64))


def in_order(found: Categories, name: str, label_names: Sequence[str]) -> Categories:
    """`found` renumbered to follow `label_names`. Labels 0, 1, ... that match no name are read as positions."""
    keys = value_keys([*label_names, *found.names], match_case=_differ_only_in_case(label_names))
    wanted = [key or tidy(value) for key, value in zip(keys, label_names, strict=False)]
    found_keys = [key or value for key, value in zip(keys[len(wanted) :], found.names, strict=True)]
    position = {key: index for index, key in enumerate(wanted)}
    if len(position) < len(wanted):
        raise InputError(f"--label_names names a class twice: {listing(label_names)}. Give each class once.")
    if not position.keys() & set(found_keys):
        position = {str(index): index for index in range(len(wanted))}
    codes = np.array([*(position.get(key, MISSING) for key in found_keys), MISSING], dtype=np.int64)
    used = [code for code in np.unique(found.codes) if code != MISSING and found.names[code] not in UNLABELLED]
    if strangers := [found.names[code] for code in used if codes[code] == MISSING]:
        raise InputError(
            f"The column {name!r} has classes that --label_names lacks: {listing(strangers)}. Add them, or leave "
            "their rows out with --unlabelled."
        )
    return Categories(list(label_names), codes[found.codes])


def _differ_only_in_case(names: Sequence[str]) -> bool:
    return len({name.casefold() for name in names}) < len(set(names))
