"""The flags that describe the data, as the readers and `prepare/` are given them."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from hf_margctrl.data.columns import listed, match_column
from hf_margctrl.data.modalities.preference import Preferences
from hf_margctrl.data.roles.file_ids import find_id_column
from hf_margctrl.data.roles.inputs import ROWS_SAMPLED, Found, feature_names, guess_inputs, named_inputs
from hf_margctrl.data.seen import Seen
from hf_margctrl.data.source import Source
from hf_margctrl.data.tables import read_table
from hf_margctrl.errors import InputError
from hf_margctrl.settings.data import DataSettings


@dataclass(kw_only=True)
class Options(DataSettings):
    for_training: bool = True
    inputs_optional: bool = False
    seen: Seen | None = None  # by the model that is audited or trained further

    def __post_init__(self) -> None:
        columns = ("text_column", "feature_columns", "preference_columns", "group_columns")
        for name in ("label_names", "unlabelled", "group_bins", *columns):
            setattr(self, name, listed(getattr(self, name)))
        if self.pixel_range is not None and not (len(self.pixel_range) == 2 and 0 < np.diff(self.pixel_range) < np.inf):
            raise InputError("--pixel_range takes the value of black, then the higher one of white, as in 0 4095.")

    @property
    def label_columns(self) -> list[str]:
        return listed(self.label_column) or [] if self.reads_labels else []

    def read_table(self, path: Path) -> pa.Table:
        return read_table(path, **self.table_keywords())

    def named_inputs(self, table: pa.Table) -> Found | None:
        return named_inputs(table.column_names, self)

    def find_preferences(self, table: pa.Table) -> list[str]:
        """The columns of pairs, unless the flags name a label or another input."""
        if found := self.named_inputs(table):
            return found[1] if found[0] == Preferences.name else []
        sample = {name: table[name][:ROWS_SAMPLED] for name in table.column_names}
        return [] if self.label_columns else Preferences().find(sample)

    def find_inputs(
        self, table: pa.Table, roles: Collection[str] = (), groups: Collection[str] = (), source: Source | None = None
    ) -> Found:
        """What the flags name, else what the reader knows, else a guess, else, if optional, the whole table.

        The columns of `roles` cannot be features. Those of `groups` are features or not, as they would be anyway.
        """
        if found := self.named_inputs(table):
            return found
        if source and source.kind:
            return source.kind, source.input_columns
        if self.seen and all(matched := [match_column(table.column_names, name) for name in self.seen.columns]):
            return self.seen.kind, list(filter(None, matched))
        features = feature_names(table, roles)
        beside = None if self.inputs_optional else source  # a function that is audited reads the table, ids and all
        try:
            kind, names = guess_inputs(table, roles, not_texts=groups)
        except InputError:
            if beside and (found := find_id_column(beside, {*roles, *groups})):
                return found
            if not (self.inputs_optional and features):
                raise
            kind, names = "table", []
        if kind == "table" and beside and (found := find_id_column(beside, {*roles, *groups}, may_be_features=True)):
            return found
        return kind, features if kind == "table" and self.inputs_optional else names
