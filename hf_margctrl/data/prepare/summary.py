"""What was understood of the data, in the line that is shown before the work starts."""

from collections.abc import Sequence

import numpy as np

from hf_margctrl.data.columns import listing
from hf_margctrl.data.prepare.several_labels import LabelMatrix
from hf_margctrl.data.values import Categories

MOST_NAMED = 12


def summary(
    labels: Categories | LabelMatrix, rows: np.ndarray, labels_from: str, inputs: str, groups: Sequence[str]
) -> str:
    """`rows` are those that are used."""
    if isinstance(labels, LabelMatrix):
        title, counts = "Labels", (labels.cells[rows] == 1).sum(axis=0)
    else:
        title, counts = "Classes", np.bincount(labels.codes[rows], minlength=len(labels.names))
    sizes = listing([f"{name[:45]} ({count:,})" for name, count in zip(labels.names, counts, strict=True)], MOST_NAMED)
    grouped = f" Groups: by {quoted(groups)}." if groups else ""
    return f"Using {len(rows):,} rows. {title}, from {labels_from}: {sizes}. {inputs}.{grouped}"


def quoted(columns: Sequence[str]) -> str:
    return listing(list(map(repr, columns)), MOST_NAMED)
