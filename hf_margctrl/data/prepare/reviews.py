"""The column in which an annotation tool says that a row's label was rejected, or the row skipped."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_margctrl.data.columns import column_key, find_column, listing
from hf_margctrl.data.values import TRUTH, Categories, Column, categories, filled_cells, holds_lists, is_text
from hf_margctrl.errors import InputError

MOST_VERDICTS = 12
REJECTING = re.compile(
    r"reject(ed)?|ignored?|skip(ped)?|discard(ed)?|disapproved?|incorrect|wrong|not(accepted|approved)"
)

REMOVING = re.compile(r"cancell?ed|declined?|denied|deleted?|removed?|excluded?|drop(ped)?|invalid|bad|fail(ed)?")
# Orders, loans and posts are rejected too. A column judges the labels only if its name or its tool's own words say so.
ABOUT_LABELS = re.compile(
    r"(label(l?ing)?|annotat(ion|or)|curation|qa|qc|assignment)(responses)?(status|review|verdict|decision)|"
    r"review(er)?verdict"
)
TOOLS = {
    "answer": {"accept", "reject", "ignore"},  # Prodigy
    "status": {"validated", "discarded", "default", "edited"},  # Argilla
    "review": {"correct", "incorrect", "wrong", "skipped"},
}
NAMES_A_REJECTION = re.compile("reject|ignor|skip|discard|cancel|exclu|delet")


@dataclass(frozen=True)
class Review:
    is_rejected: np.ndarray
    columns: list[str] = field(default_factory=list)  # that reject some row
    notes: list[str] = field(default_factory=list)


def read_review(table: pa.Table, wanted: str | None, taken: Collection[str]) -> Review:
    """`wanted` is `--review_column`. The columns of `taken` have another role, and are not searched."""
    is_rejected, columns, notes = np.zeros(len(table), dtype=bool), [], []
    if wanted is None:
        names = [name for name in table.column_names if name not in taken and _is_review(table[name], name)]
    else:
        names = [] if wanted.lower() == "none" else [find_column(table.column_names, wanted, "review column")]
    for name in names:
        found = _verdicts(table[name], name)
        rejecting = _rejecting(found.names, name)
        if wanted and not rejecting and len(found.names) > 1:
            raise InputError(
                f"The --review_column {name!r} holds {listing(found.names)}. Write accept or reject in it, or true or "
                "false."
            )
        if rejecting:
            is_rejected |= np.isin(found.codes, [found.names.index(value) for value in rejecting])
            columns.append(name)
            notes.append(
                f"Rows whose {name!r} is {' or '.join(rejecting)} count as rejected. --review_column none keeps them."
            )
    return Review(is_rejected, columns, notes)


def refuse_one_accepted_class(review: Review, classes: Collection[str]) -> None:
    """Where a tool asked about one label throughout, the answer to it is the class."""
    if review.columns and len(classes) < 2:
        name = review.columns[0]
        raise InputError(
            f"The rows that {name!r} does not reject have {'one class' if classes else 'no label'}. If accepting and "
            f"rejecting are the classes, pass --label_column {name!r}. To use every row's label, pass --review_column "
            "none."
        )


def _is_review(column: Column, name: str) -> bool:
    if not (ABOUT_LABELS.fullmatch(key := column_key(name)) or key in TOOLS):
        return False
    cells = pc.list_flatten(column) if holds_lists(column) else column
    if not is_text(cells) or len(values := pc.unique(cells)) > MOST_VERDICTS:
        return False
    verdicts = set(map(column_key, filled_cells(values)))
    return not verdicts <= set(TRUTH) and verdicts <= TOOLS.get(key, verdicts)


def _verdicts(column: Column, name: str) -> Categories:
    if holds_lists(column):  # one for each annotator, and one who did not reject the row is enough
        lists = [sorted(map(str, filter(None, cell or [])), key=_rejects) for cell in column.to_pylist()]
        column = pa.array([items[0] if items else None for items in lists], pa.string())
    return categories(column, name, most=MOST_VERDICTS, cure="Name the column that says accept or reject.")


def _rejects(verdict: str) -> bool:
    return bool(REJECTING.fullmatch(column_key(verdict)))


def _rejecting(values: list[str], name: str) -> list[str]:
    """Of yes and no, it is yes under a name such as `was_cancelled`, and no under any other."""
    if set(map(column_key, values)) <= set(TRUTH):
        answer = "1" if NAMES_A_REJECTION.search(name.lower()) else "0"
        return [value for value in values if TRUTH[column_key(value)] == answer]
    return [value for value in values if _rejects(value) or REMOVING.fullmatch(column_key(value))]
