"""Local tables as a Source: one file, or one or more for each split."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import datasets
import pyarrow as pa

from hf_margctrl.data.read.hub_datasets import class_names
from hf_margctrl.data.read.source import Source
from hf_margctrl.data.read.stacking import stack
from hf_margctrl.data.read.tables import read_table, table_suffix
from hf_margctrl.errors import InputError
from hf_margctrl.settings.data import TableSettings

LARGEST_PARQUET_IN_MEMORY = 200_000_000


def read_files(files: Mapping[str, Sequence[Path]], name: str, settings: TableSettings) -> Source:
    source = Source(tables={}, name=name)
    for split, paths in files.items():
        parts = _read_all(paths, settings)
        source.tables[split], source.folders[split] = stack(parts), paths[0].parent
        if b"huggingface" in (parts[0].schema.metadata or {}):
            source.value_names |= class_names(datasets.Features.from_arrow_schema(parts[0].schema))
    states = [(path.resolve(), path.stat()) for paths in files.values() for path in paths]
    source.version = " ".join(f"{path} {state.st_size} {state.st_mtime_ns}" for path, state in states)
    return source


def _read_all(paths: Sequence[Path], settings: TableSettings) -> list[pa.Table]:
    parquet = [path for path in paths if table_suffix(path) == ".parquet" and path.is_file()]
    if len(parquet) < len(paths) or sum(path.stat().st_size for path in parquet) <= LARGEST_PARQUET_IN_MEMORY:
        return [read_table(path, **settings.table_keywords()) for path in paths]
    try:  # `datasets` converts them once to Arrow files, which are mapped and not read
        return [datasets.Dataset.from_parquet([str(path) for path in paths]).data.table]
    except (pa.ArrowInvalid, datasets.exceptions.DatasetsError) as error:
        if isinstance(error.__cause__, OSError) and error.__cause__.errno:
            raise error.__cause__ from None
        raise InputError(f"Cannot read {paths[0]}: {error.__cause__ or error}. Export it again.") from error
