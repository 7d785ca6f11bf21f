"""What the benchmarks' loaders have in common."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from hf_margctrl.data.columns import listing, match_column
from hf_margctrl.data.source import Source
from hf_margctrl.data.tables import read_table
from hf_margctrl.errors import InputError, unknown


@dataclass(frozen=True)
class Request:
    """Which dataset is wanted, and which copy of it."""

    dataset: Any
    config: str | None = None
    revision: str | None = None
    data_dir: str | os.PathLike[str] | None = None
    split_seed: int = 0

    def options(self, defaults: dict[str, Any]) -> dict[str, Any]:
        """`defaults`, overridden by `--dataset_config name=value,...`. Each value takes its default's type."""
        chosen = dict(defaults)
        for item in filter(str.strip, (self.config or "").split(",")):
            name, _, text = (part.strip() for part in item.partition("="))
            if name not in defaults:
                raise unknown(f"--dataset_config option of {self.dataset}:", name, defaults)
            try:
                chosen[name] = type(defaults[name])(text)
                if isinstance(chosen[name], float) and not math.isfinite(chosen[name]):
                    raise ValueError(text)
            except ValueError:
                raise InputError(
                    f"Cannot read --dataset_config {item}. Write it as in {name}={defaults[name]}."
                ) from None
        return chosen

    def file(self, *patterns: str) -> Path:
        """The first of `patterns` in `--data_dir`, or one folder below, as unpacking an archive leaves it."""
        if self.data_dir is None:
            raise InputError(f"{self.dataset} needs a local copy. Pass --data_dir, the folder with {patterns[0]}.")
        folder = Path(self.data_dir).expanduser()
        if not folder.is_dir():
            raise InputError(f"--data_dir {folder} is not a folder. Give the one with {patterns[0]}.")
        for pattern in [*patterns, *(f"*/{pattern}" for pattern in patterns)]:
            if found := sorted(folder.glob(pattern)):
                return found[0]
        raise InputError(f"--data_dir {folder} has no {' or '.join(patterns)}, which {self.dataset} needs.")

    def from_hub(self, hub_id: str, needed: Sequence[str]) -> Source:
        """The benchmark's Hub copy, which must have the `needed` columns."""
        from hf_margctrl.data.read.hub_datasets import read_hub

        source = read_hub(hub_id, revision=self.revision)
        source.tables = {split: with_columns(table, needed, hub_id) for split, table in source.tables.items()}
        return source


def read_columns(path: Path, needed: Sequence[str]) -> pa.Table:
    return with_columns(read_table(path), needed, path)


def with_columns(table: pa.Table, needed: Sequence[str], origin: object) -> pa.Table:
    """`table` with the `needed` columns spelled as given, or a refusal that says what differs."""
    found = {name: match_column(table.column_names, name) for name in needed}
    if lacking := [name for name, column in found.items() if column is None]:
        raise InputError(
            f"{origin} is not laid out as expected: it lacks the columns {listing(lacking)}, and has "
            f"{listing(table.column_names)}. Give it as --dataset, with --label_column and --group_columns."
        )
    return table.rename_columns({column: name for name, column in found.items()})
