"""Rows as a reader found them, before they become a Task."""

from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from hf_margctrl.metrics.attributes import GroupMode

UNSPLIT = "all"


@dataclass(kw_only=True)
class Source:
    """Tables by split, or one under `UNSPLIT`, with what the reader knows of their columns.

    Flags override the columns named here, and what neither names is guessed.
    """

    tables: dict[str, pa.Table]
    typed_tables: dict[str, pa.Table] | None = None  # the same rows, where `tables` has changed the user's types
    cells_are_text: bool = False  # because the file has no types
    name: str = ""
    hub_id: str | None = None
    kind: str | None = None
    input_columns: list[str] = field(default_factory=list)  # given together with `kind`
    label_column: str | None = None
    labels_from: str | None = None  # for people, where that column is none of the user's
    split_column: str | None = None
    id_column: str | None = None
    group_columns: list[str] = field(default_factory=list)
    group_mode: GroupMode = "intersection"
    value_names: dict[str, list[str]] = field(default_factory=dict)  # for columns of indices; -1 is no value
    list_names: dict[str, list[str]] = field(default_factory=dict)  # the same, for columns of lists of indices
    folders: dict[str, Path] = field(default_factory=dict)  # by split: where relative image paths start
    version: str | None = None  # changes whenever the images held inside the tables do
    has_generated_images: bool = False  # so they need no checking
    default_model: str | None = None  # only a benchmark has one
    notes: list[str] = field(default_factory=list)
