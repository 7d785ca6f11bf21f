"""Finding a column by a name that may differ in case, spacing or punctuation."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

from hf_margctrl.errors import InputError, NoLabels, unknown

LABEL_COLUMNS = ("label", "labels", "class", "target", "y", "gold_label", "label_gold", "true_label", "y_true")
MORE_LABEL_COLUMNS = ("category", "sentiment", "class_name", "label_name", "ground_truth")

# Of a pair of answers in a Task, beside the two.
PROMPT = "prompt"
TURNS = "turns"  # for a chat template: as JSON, the messages that lead up to each of the two answers
ORDER = "shown_first"  # the side, where a judge is asked in both orders
TEXT_COLUMNS = ("text", "sentence", "comment", "comment_text", "review", "content", "tweet", "message", "body")
ID_NAME = re.compile(r"(?i:(^|[\W_])(id|idx|index)$|^unnamed)|[a-z](Id|ID)$")
NAMELESS = re.compile(r"column \d+")
NO_HEADER = "If the first row is data, and not names, pass --header_row 0."


def column_key(name: str) -> str:
    """What is left of a column's name once the ways of typing it are set aside."""
    return re.sub(r"[\s_.\-]+", "", unicodedata.normalize("NFKC", name).casefold())


def are_nameless(columns: Sequence[str]) -> bool:
    return all(map(NAMELESS.fullmatch, columns))


def match_column(columns: Sequence[str], wanted: str) -> str | None:
    """The column meant by `wanted`, or None. An exact match wins over the others."""
    if wanted in columns:
        return wanted
    matches = [column for column in columns if column_key(column) == column_key(wanted)]
    if len(matches) > 1:
        raise InputError(f"{wanted!r} could be the column {' or '.join(map(repr, matches))}. Give its exact name.")
    return matches[0] if matches else None


def find_column(columns: Sequence[str], wanted: str, what: str = "column") -> str:
    """As `match_column`, but a name that matches nothing is refused with the choices."""
    if (found := match_column(columns, wanted)) is None:
        raise unknown(what, wanted, columns)
    return found


def guess_column(columns: Sequence[str], usual_names: Sequence[str], flag: str) -> str | None:
    """The column with the first of `usual_names`, else the only one with any of the others, else None."""
    keys = [column_key(name) for name in usual_names]
    matches = [column for column in columns if column_key(column) == keys[0]]
    matches = matches or [column for column in columns if column_key(column) in keys]
    if len(matches) > 1:
        raise InputError(f"More than one column could be meant: {', '.join(map(repr, matches))}. Choose with {flag}.")
    return matches[0] if matches else None


def only_input(candidates: list[str], usual_names: Sequence[str], flag: str) -> list[str]:
    """At most one of the columns that could be the model's input."""
    if len(candidates) < 2:
        return candidates
    if (found := guess_column(candidates, usual_names, flag)) is None:
        raise InputError(f"More than one column could be the model's input: {listing(candidates)}. Choose with {flag}.")
    return [found]


def find_label_column(columns: Sequence[str], wanted: str | None) -> str:
    """The column that `--label_column` names, or the one that evidently holds the classes."""
    if wanted is not None:
        return find_column(columns, wanted, "label column")
    for usual_names in (LABEL_COLUMNS, ("label", *MORE_LABEL_COLUMNS)):
        if found := guess_column(columns, usual_names, "--label_column"):
            return found
    raise NoLabels(f"No column is evidently the label. Name one with --label_column: {listing(columns)}. {NO_HEADER}")


def find_label_columns(columns: Sequence[str], wanted: Sequence[str | None] | None) -> list[str]:
    return list(dict.fromkeys(find_label_column(columns, name) for name in wanted or [None]))


def listing(names: Sequence[object], most: int = 20) -> str:
    """Names for a message, cut short."""
    shown = ", ".join(str(name)[:60] for name in names[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")


def listed(names: Any) -> list[str] | None:
    """In Python one name may stand alone, and a DataFrame's columns and classes need not be named by strings."""
    if names is None or (isinstance(names, str) and not names):
        return None
    return [str(name) for name in ([names] if isinstance(names, str | int) else names)]
