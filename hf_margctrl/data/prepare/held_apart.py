"""Keeping the rows that score a model apart from those that it learns from."""

import numpy as np
import pyarrow as pa

from hf_margctrl.data.options import Options
from hf_margctrl.data.prepare.copies import repeated_elsewhere
from hf_margctrl.data.prepare.splits import Splits, Together
from hf_margctrl.data.prepare.summary import quoted
from hf_margctrl.data.prepare.units import (
    are_units,
    evident_units,
    joined_units,
    n_crossing,
    read_units,
    refuse_crossing,
)
from hf_margctrl.data.seen import SELECTED_ON, UNSEEN
from hf_margctrl.data.split_names import STANDARD_SPLITS
from hf_margctrl.data.task import Task
from hf_margctrl.data.values import Column, value_codes
from hf_margctrl.errors import InputError

SEEN, REPEATED = "seen by the model", "repeated in another split"


def together_in(
    task: Task, others: pa.Table, labels: np.ndarray, splits: Splits, options: Options, prompts: Column | None
) -> Together:
    """Also sets the task's units. `others` has the columns that may be ids."""
    used, units, reasons = np.concatenate([*splits.values()]), {}, []
    if task.split_by:
        units = {task.split_by: read_units(others[task.split_by], task.split_by)}
        if options.for_training:
            refuse_crossing(units[task.split_by], splits, task.split_by)
    elif not options.split_by and not task.default_model:
        makes_splits = options.for_training and not set(STANDARD_SPLITS) <= splits.keys()
        units = evident_units(others, labels, are_needed=makes_splits)
        task.warnings += [
            f"{n_rows:,} test rows share their {name!r} with training rows, in the data's own splits. The scores may "
            f"be far too high for a new {name!r}: --split_column none has new splits made."
            for name, codes in units.items()
            if (n_rows := n_crossing(codes, splits, "test"))
        ]
    if units:
        task.split_by = next(iter(units))
        reasons.append(f"keeping together those that share their {quoted(list(units))} (see --split_by)")
    joining = list(units.values())
    if prompts is not None and not options.split_by and are_units(codes := value_codes(prompts)):
        joining.append(codes)
        reasons.append("keeping the pairs of one prompt together")
    if task.hashes is not None and len(np.unique(task.hashes[used])) < len(used):
        apart = np.arange(len(task.hashes), dtype=np.uint64)  # rows that are left out join none
        apart[used] = task.hashes[used]
        joining.append(apart)
        reasons.append("keeping copies together")
    task.unit_codes = joined_units(joining) if joining else None
    return Together(task.unit_codes, not units, task.seen_levels, reasons)


def unfit_to_score(task: Task, splits: Splits) -> dict[str, np.ndarray]:
    """By reason, the rows to leave out of the data's own splits before training."""
    reasons = {}
    if task.hashes is not None and len(splits) > 1:
        is_repeat = repeated_elsewhere(task.hashes, splits)
        reasons[SEEN if "test" in splits and is_repeat[splits["test"]].any() else REPEATED] = is_repeat
    if task.seen_levels is not None:
        is_seen = reasons.setdefault(SEEN, np.zeros(len(task.seen_levels), dtype=bool))
        for split in splits.keys() - {"train", "validation"}:
            is_seen[splits[split]] |= task.seen_levels[splits[split]] > UNSEEN
    if SEEN in reasons and "test" in splits and reasons[SEEN][splits["test"]].all():
        raise InputError(
            "The model learns, or has learnt, from every row of the test split, so its scores would be flattered. Give "
            "other test rows, or one table with --split_column none."
        )
    return reasons


def with_seen_rows_apart(task: Task, splits: Splits) -> Splits:
    """For an audit: rows that the model has seen move to the training split.

    It may have been selected on validation.
    """
    if (levels := task.seen_levels) is None:
        return splits
    kept, moved = {}, []
    for split, rows in splits.items():
        is_seen = levels[rows] > (SELECTED_ON if split == "validation" else UNSEEN)
        kept[split] = rows[~is_seen]
        moved.append(rows[is_seen])
        if is_seen.any():
            task.seen_rows[split] = int(is_seen.sum())
    kept["train"] = np.sort(np.concatenate([kept.get("train", np.arange(0)), *moved]))
    return {split: rows for split, rows in kept.items() if len(rows)}
