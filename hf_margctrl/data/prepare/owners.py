"""Rows that share an owner, such as a patient, a speaker or an author. A model can learn the owner by heart."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from hf_margctrl.data.columns import ID_NAME, listing
from hf_margctrl.data.prepare.checks import determines
from hf_margctrl.data.prepare.splits import Splits
from hf_margctrl.data.values import MISSING, Column, categories, is_blank, is_text, value_codes
from hf_margctrl.errors import InputError

OWNER_NAME = re.compile(
    r"(?i)(^|[\W_])(patient|participant|speaker|author|writer|user|person|customer|client|reviewer|study|session)"
    r"([\W_]?(name|no|number|num|code|key|id))?$|^(mrn|pid|uid)$"
)
FEWEST_OWNERS = 20  # for a column whose name says nothing, or only that it is some id
LEAST_SHARE_CROSSING = 0.05


def read_owners(column: Column, name: str) -> np.ndarray:
    codes = categories(column, name, most=len(column), cure="", match_case=True).codes
    if len(empty := np.flatnonzero(codes == MISSING)):
        raise InputError(
            f"The --split_by column {name!r} is empty in {len(empty):,} of the rows (data row "
            f"{listing((empty + 1).tolist(), 5)}). Give each an id, a new one if it has no fellows."
        )
    return codes


def refuse_crossing(owners: np.ndarray, splits: Splits, name: str) -> None:
    for split in ("validation", "test"):
        if n_rows := _n_crossing(owners, splits, split):
            raise InputError(
                f"{n_rows:,} {split} rows share their {name!r} with training rows, so the data's own splits break "
                "--split_by. Have new ones made from a single table, with --split_column none."
            )


def crossing_ids(table: pa.Table, labels: np.ndarray, splits: Splits) -> Iterator[str]:
    """Warnings of columns that look like an owner's id, and have the same values in training and in the scored rows."""
    split = "test" if "test" in splits else "validation"
    if not {"train", split} <= splits.keys():
        return
    train = splits["train"]
    for name, column in zip(table.column_names, table.columns, strict=True):
        if not (is_text(column) or pa.types.is_integer(column.type)):
            continue
        codes = np.where(is_blank(column), -1 - np.arange(len(column)), value_codes(column))
        n_owners, n_rows = len(np.unique(codes[train])), _n_crossing(codes, splits, split)
        if n_rows < LEAST_SHARE_CROSSING * len(splits[split]):
            continue
        is_many = n_owners >= max(FEWEST_OWNERS, 3 * len(np.unique(labels)))
        if (n_owners > 2 and OWNER_NAME.search(name)) or (
            is_many and (ID_NAME.search(name) or determines(codes[train] - codes.min(), labels[train]))
        ):
            yield (
                f"The column {name!r} looks like the id of a person or a source, and {n_rows:,} of "
                f"{len(splits[split]):,} {split} rows share theirs with training rows. The scores may then be far too "
                f"high for new ones. To keep such rows in one split, pass --split_by {name}."
            )


def _n_crossing(owners: np.ndarray, splits: Splits, split: str) -> int:
    return int(np.isin(owners[splits[split]], owners[splits["train"]]).sum()) if split in splits else 0
