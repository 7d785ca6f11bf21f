"""Leaving out the training rows that add least: those of a class beyond the number that the rarest has."""

import numpy as np

from hf_margctrl.data.task import Task

FEWEST_ROWS_KEPT, LEAST_SHARE_KEPT = 800, 0.25
REASON = "--speed fast"


def thin_common_classes(task: Task, seed: int) -> None:
    """By class alone, since groups must not reach a method that does not declare them."""
    labels = task.labels("train")
    sizes = np.bincount(labels)
    most = np.maximum(max(sizes[sizes > 0].min(), FEWEST_ROWS_KEPT), LEAST_SHARE_KEPT * sizes).astype(int)
    order = np.random.default_rng(seed).permutation(len(labels))
    kept = np.sort(np.concatenate([order[labels[order] == label][:size] for label, size in enumerate(most)]))
    if n_left_out := len(labels) - len(kept):
        task.splits["train"], task.positions["train"] = task.splits["train"].select(kept), task.positions["train"][kept]
        task.skipped_rows[REASON] = n_left_out
        task.notes.append(
            f"Rows left out ({REASON}): {n_left_out:,} of {len(labels):,} in train, of the common classes."
        )
