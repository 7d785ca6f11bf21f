"""Labels such as `-` and `n/a`, which say that a row has none."""

import re
import string
from collections.abc import Collection, Sequence

from hf_margctrl.data.columns import column_key
from hf_margctrl.data.values import NUMBER

EVIDENT = re.compile(
    r"[-\u2010-\u2015\u2212?._]+|#?n[/.]a\.?|\\n|tb[dc]|todo|unsup|unlabell?ed|unannotated|unassigned|undefined"
    r"|not[ _-]?(labell?ed|annotated|available|set)|no[ _-]?(gold[ _-]?)?(label|consensus|majority|agreement)"
    r"|[(\[<](blank|empty|none|null|missing|unk|unknown)[)\]>]"
)
# Each is also a real class somewhere: North America, no hate, an intent out of scope, the button on a player.
DOUBTFUL = {"na", "null", "nil", "none", "unknown", "unk", "missing", "skip", "skipped", "ignore", "ignored"}
DOUBTFUL |= {"unsure", "unclear", "undecided", "ambiguous", "abstain", "tie", "disagreement", "pending", "blank"}
NEGATIVE_CODES, POSITIVE_CODES = {"-9", "-99", "-999", "-9999"}, {"99", "255", "999", "9999"}
LARGEST_CLASS_BESIDE_A_CODE = 20


def evident_markers(names: Sequence[str]) -> list[str]:
    """Which of a column's values can only mean "no label". Beside one class, any value is the other class."""
    classes = [name for name in names if not _may_mark(name)]
    if len(classes) < 2 and not any(map(_is_plus, classes)):
        return []
    are_numbers = all(NUMBER.fullmatch(name) for name in classes)
    are_verdicts = {name.casefold() for name in classes} == {"accept", "reject"}
    are_symbols = any(_is_symbol(name) and not _is_plus(name) for name in classes)  # as in restoring punctuation
    are_codes = any(name.isupper() or len(name) <= 2 for name in classes)

    def is_evident(name: str) -> bool:
        if EVIDENT.fullmatch(key := name.casefold()):
            is_minus = any(map(_is_plus, classes)) and set(name) <= set("-\u2013\u2212")
            return not (is_minus or (are_symbols and _is_symbol(name)))
        if name in NEGATIVE_CODES:
            return all(not class_name.startswith("-") or class_name == "-1" for class_name in classes)
        return key in DOUBTFUL and (are_numbers or are_verdicts or (key in ("na", "null") and not are_codes))

    markers = list(filter(is_evident, names))
    return markers if len(names) - len(markers) >= 2 else []


def doubtful_markers(names: Sequence[str]) -> list[str]:
    """Those that may mean "no label", and may be a class."""
    classes = [name for name in names if not _may_mark(name) and name not in POSITIVE_CODES]
    are_small = all(name.isdecimal() and int(name) <= LARGEST_CLASS_BESIDE_A_CODE for name in classes)
    found = [name for name in names if name.casefold() in DOUBTFUL or (are_small and name in POSITIVE_CODES)]
    return found if len(classes) >= 2 else []


def markers_among(names: Sequence[str], declared: Collection[str], predicted: Collection[str] | None) -> list[str]:
    """A value that the user declares or a model predicts is a class. A doubtful one that it never predicts is none."""
    markers, spoken = evident_markers(names), set(map(_key, predicted or ()))
    # Predictions that are the classes' positions say nothing about which names the model has.
    if spoken and spoken <= set(map(_key, names)):
        markers += doubtful_markers(names)
    classes = spoken | set(map(_key, declared))
    return [name for name in dict.fromkeys(markers) if _key(name) not in classes]


def _may_mark(name: str) -> bool:
    return bool(EVIDENT.fullmatch(name.casefold())) or name.casefold() in DOUBTFUL or name in NEGATIVE_CODES


def _is_symbol(name: str) -> bool:
    return len(name) == 1 and name in string.punctuation


def _is_plus(name: str) -> bool:
    return set(name) == {"+"}


def _key(name: str) -> str:
    return column_key(name) if name.strip()[:1].isalpha() else name.strip()
