"""The flags that describe the data, as the readers and `prepare/` are given them."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from hf_margctrl.data.prepare.inputs import Found, feature_names, guess_inputs, named_inputs
from hf_margctrl.data.read.source import Source
from hf_margctrl.data.read.tables import read_table
from hf_margctrl.errors import InputError
from hf_margctrl.settings.data import DataSettings


@dataclass(kw_only=True)
class Options(DataSettings):
    for_training: bool = True
    inputs_optional: bool = False
    needs_labels = True

    def __post_init__(self) -> None:
        for name in ("label_names", "text_column", "feature_columns", "group_columns", "group_bins"):
            setattr(self, name, listed(getattr(self, name)))

    def read_table(self, path: Path) -> pa.Table:
        return read_table(path, **self.table_keywords())

    def named_inputs(self, table: pa.Table) -> Found | None:
        chosen = {"image": listed(self.image_column), "text": self.text_column, "table": self.feature_columns}
        return named_inputs(table.column_names, chosen)

    def find_inputs(
        self, table: pa.Table, roles: Collection[str] = (), groups: Collection[str] = (), source: Source | None = None
    ) -> Found:
        """What the flags name, else what the reader knows, else a guess, else, if optional, the whole table.

        The columns of `roles` cannot be features, and no guess may take those of `groups` either.
        """
        if found := self.named_inputs(table):
            return found
        if source and source.kind:
            return source.kind, source.input_columns
        try:
            return guess_inputs(table, {*roles, *groups})
        except InputError:
            if self.inputs_optional and (names := feature_names(table, roles)):
                return "table", names
            raise


def listed(names: Any) -> list[str] | None:
    """In Python one name may stand alone, and a DataFrame's columns and classes need not be named by strings."""
    if names is None or (isinstance(names, str) and not names):
        return None
    return [str(name) for name in ([names] if isinstance(names, str | int) else names)]
