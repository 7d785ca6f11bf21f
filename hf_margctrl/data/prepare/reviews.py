"""The column in which an annotation tool says that a row's label was rejected, or the row skipped."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_margctrl.data.columns import column_key, find_column, listing
from hf_margctrl.data.values import TRUTH, Categories, Column, categories, holds_lists, is_text
from hf_margctrl.errors import InputError

MOST_VERDICTS = 12
ROWS_SAMPLED = 200
REJECTING = re.compile(
    r"reject(ed)?|ignored?|skip(ped)?|discard(ed)?|cancell?ed|declined?|denied|deleted?|removed?|excluded?"
    r"|drop(ped)?|disapproved?|not(accepted|approved)"
)
ACCEPTING = re.compile(r"accept(ed)?|approved?|validated|verified|confirmed|keep|kept|included?")
# These pass judgement only under a name such as `review`. Under `status` or `answer` they may say anything.
FAULTING = re.compile(r"incorrect|wrong|invalid|bad|fail(ed)?")
PASSING = re.compile(r"correct|right|valid|good|pass(ed)?|ok")
OPEN = re.compile(r"submitted|completed?|done|pending|draft|default|edited|fixed|fixedandaccepted|(un)?reviewed")
REVIEW_WORDS = {"review", "reviewer", "reviewed", "qa", "qc", "verification", "annotation", "annotator", "curation"}
VERDICT_WORDS = {*REVIEW_WORDS, "answer", "status", "state", "verdict", "decision", "judgement", "judgment", "action"}
VERDICT_WORDS |= {"approval", "validation", "accept", "accepted", "approved", "reject", "rejected"}
OTHER_WORDS = {"label", "labeling", "labelling", "assignment", "task", "record", "row", "response", "responses"}
OTHER_WORDS |= {"result", "outcome", "final", "last", "human", "is", "was", "by", "or", "meta", "metadata"}


@dataclass(frozen=True)
class Review:
    is_rejected: np.ndarray
    columns: list[str] = field(default_factory=list)  # that reject some row
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def read_review(table: pa.Table, wanted: str | None, taken: Collection[str]) -> Review:
    """`wanted` is `--review_column`. The columns of `taken` have another role, and are not searched."""
    is_rejected, columns, notes, warnings = np.zeros(len(table), dtype=bool), [], [], []
    if wanted is None:
        names = [name for name in table.column_names if name not in taken and _may_hold_verdicts(table[name], name)]
    else:
        names = [] if wanted.lower() == "none" else [find_column(table.column_names, wanted, "review column")]
    for name in names:
        if (found := _verdicts(table[name], name, is_named=wanted is not None)) is None:
            continue
        rejecting = _rejecting(found.names, name, is_named=wanted is not None)
        if wanted is not None and rejecting is None:
            raise InputError(
                f"The --review_column {name!r} holds {listing(found.names)}. Write accept or reject in it, or true or "
                "false."
            )
        if rejecting:
            is_rejected |= np.isin(found.codes, [found.names.index(own) for own in rejecting])
            columns.append(name)
            notes.append(
                f"Rows whose {name!r} is {' or '.join(rejecting)} count as rejected. --review_column none keeps them."
            )
        elif rejecting is None and (_accepts_and_rejects(found.names) or _may_reject(found.names, name)):
            warnings.append(
                f"The column {name!r} holds {listing(found.names)}, and all those rows are used. If it judges the "
                f"labels, pass --review_column {name!r}."
            )
    return Review(is_rejected, columns, notes, warnings)


def refuse_one_accepted_class(review: Review, classes: Collection[str]) -> None:
    """Where a tool asked about one label throughout, the answer to it is the class."""
    if review.columns and len(classes) < 2:
        name = review.columns[0]
        raise InputError(
            f"The rows that {name!r} does not reject have {'one class' if classes else 'no label'}. If accepting and "
            f"rejecting are the classes, pass --label_column {name!r}. To use every row's label, pass --review_column "
            "none."
        )


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", name)]


def _may_hold_verdicts(column: Column, name: str) -> bool:
    """A quick look, since a table may have thousands of columns, and millions of different texts."""
    if pa.types.is_boolean(column.type) or pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return _rejecting_answer(name) is not None
    cells = pc.list_flatten(column[:ROWS_SAMPLED]) if holds_lists(column) else column[:ROWS_SAMPLED]
    if not is_text(cells) or len(values := pc.unique(cells).drop_null()) > MOST_VERDICTS:
        return False
    keys = [column_key(value[:40]) for value in values.to_pylist()]
    is_named_so = _names_verdicts(name) or _rejecting_answer(name) is not None
    return is_named_so or any(REJECTING.fullmatch(key) or ACCEPTING.fullmatch(key) for key in keys)


def _names_verdicts(name: str) -> bool:
    words = set(_words(name))
    return bool(words & VERDICT_WORDS) and words <= VERDICT_WORDS | OTHER_WORDS


def _may_reject(values: list[str], name: str) -> bool:
    return _names_verdicts(name) and any(re.match("(?i)reject|ignore|discard|skip", value) for value in values)


def _verdicts(column: Column, name: str, *, is_named: bool) -> Categories | None:
    if holds_lists(column):  # one for each annotator, and one who did not reject the row is enough
        lists = [sorted(map(str, filter(None, own or [])), key=_rejects) for own in column.to_pylist()]
        column = pa.array([own[0] if own else None for own in lists], pa.string())
    try:
        return categories(column, name, most=MOST_VERDICTS, cure="Name the column that says accept or reject.")
    except InputError:
        if is_named:
            raise
        return None


def _rejects(verdict: str) -> bool:
    return bool(REJECTING.fullmatch(column_key(verdict)))


def _rejecting_answer(name: str) -> str | None:
    """For a column of yes and no: `1` under a name such as `was_cancelled`, and `0` under `is_approved`."""
    words = [word for word in _words(name) if word not in OTHER_WORDS | REVIEW_WORDS]
    if len(words) != 1:
        return None
    # A verified buyer, a cancelled order and a deleted post are facts about the input.
    is_of_labels = bool({"label", *REVIEW_WORDS - {"review"}} & set(_words(name)))
    if re.fullmatch(r"reject(ed)?|ignored?|skip(ped)?|discard(ed)?|excluded?", words[0]) or name == "was_cancelled":
        return "1"
    if re.fullmatch(r"accept(ed)?|approved?|keep", words[0]) or (is_of_labels and PASSING.fullmatch(words[0])):
        return "0"
    return None


def _rejecting(values: list[str], name: str, *, is_named: bool) -> list[str] | None:
    """Which of a column's values reject a row. None if it is not evidently a review."""
    keys, words = [column_key(value) for value in values], set(_words(name))
    if set(keys) <= set(TRUTH):
        answer = _rejecting_answer(name) or (str(int(any(map(_rejects, words)))) if is_named else None)
        return None if answer is None else [own for own, key in zip(values, keys, strict=True) if TRUTH[key] == answer]
    is_review = is_named or bool(words & REVIEW_WORDS)
    if not (is_named or _names_verdicts(name)):
        return None
    rejecting = [own for own in values if _rejects(own) or (is_review and FAULTING.fullmatch(column_key(own)))]
    others = [key for own, key in zip(values, keys, strict=True) if own not in rejecting]
    are_known = all(ACCEPTING.fullmatch(key) or PASSING.fullmatch(key) or OPEN.fullmatch(key) for key in others)
    return rejecting if are_known or _accepts_and_rejects(values) or (is_named and rejecting) else None


def _accepts_and_rejects(values: list[str]) -> bool:
    return any(map(_rejects, values)) and any(ACCEPTING.fullmatch(column_key(value)) for value in values)
