"""What images and sounds share: each row has a file, held in the table or named by its path."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_margctrl.data.columns import only_input
from hf_margctrl.data.modalities.base import Columns, Folders, Modality
from hf_margctrl.data.modalities.paths import PATH_COLUMNS, absolute_paths, names_files
from hf_margctrl.data.modalities.readability import check_files
from hf_margctrl.data.source import Source
from hf_margctrl.data.stacking import with_column
from hf_margctrl.data.values import Column, as_text, is_blank, is_text
from hf_margctrl.errors import InputError

FILE_TYPE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])  # as `datasets` stores images and audio


class StoredFiles(Modality):
    flag: str
    noun: str  # for one of its files
    usual_columns: tuple[str, ...]

    def fault(self, content: bytes) -> str | None:
        """Why a file cannot be used, if it cannot."""
        raise NotImplementedError

    def is_own(self, column: Column) -> bool:
        """Whether the files that a column holds are of this kind."""
        return True

    def find(self, sample: Columns) -> list[str]:
        found = [
            name
            for name, column in sample.items()
            if names_files(column, self.suffixes) or (_holds_files(column) and self.is_own(column))
        ]
        return only_input(found, (*self.usual_columns, *PATH_COLUMNS), self.flag)

    def read(self, table: pa.Table, names: list[str], folders: Folders) -> tuple[Columns, np.ndarray]:
        if not is_text(column := table[names[0]]) and not _holds_files(column):
            raise InputError(
                f"The column {names[0]!r} holds {column.type}, not {self.noun}s or paths. Check {self.flag}."
            )
        content, paths = contents_and_paths(column, names[0])
        fields = {"bytes": content, "path": absolute_paths(paths, folders) if content.null_count else paths}
        files = pa.table(fields).cast(pa.schema(FILE_TYPE)).to_struct_array()
        return {self.name: files}, is_blank(content) & is_blank(paths)

    def as_given(self, table: pa.Table, names: list[str], inputs: Columns, source: Source) -> pa.Table:
        if is_text(table[names[0]]):
            return with_column(table, names[0], pc.struct_field(inputs[self.name], "path"))
        return with_column(table, names[0], inputs[self.name]) if pa.types.is_struct(table[names[0]].type) else table

    def check(
        self, inputs: Columns, rows: np.ndarray, source: Source, skip: bool | None
    ) -> tuple[np.ndarray, np.ndarray]:
        files = inputs[self.name]
        if source.has_generated_images:
            return np.arange(len(files)), np.zeros(len(files), dtype=bool)
        return check_files(files, rows, source, self, skip=skip)


def contents_and_paths(column: Column, name: str) -> tuple[Column, Column]:
    if pa.types.is_struct(column.type):
        return pc.struct_field(column, "bytes"), as_text(pc.struct_field(column, "path"), name)
    return (pa.nulls(len(column)), column) if is_text(column) else (column, pa.nulls(len(column)))


def _holds_files(column: Column) -> bool:
    if pa.types.is_struct(column.type):
        return {field.name for field in column.type} == {"bytes", "path"}
    return column.type in (pa.binary(), pa.large_binary())
