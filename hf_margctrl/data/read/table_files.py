"""Local tables as a Source: one file, or one or more for each split."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from hf_margctrl.data.columns import are_nameless, listing
from hf_margctrl.data.options import Options
from hf_margctrl.data.source import Source
from hf_margctrl.data.stacking import stack
from hf_margctrl.data.tables import table_suffix
from hf_margctrl.data.tables.layout import count_usual_names
from hf_margctrl.data.tables.parquet import refuse_parquet_bomb
from hf_margctrl.errors import InputError

LARGEST_PARQUET_IN_MEMORY = 200_000_000


def read_files(files: Mapping[str, Sequence[Path]], name: str, options: Options) -> Source:
    source = Source(tables={}, name=name)
    read = {split: _read_all(paths, options) for split, paths in files.items()}
    tables = [part for parts in read.values() for part in parts]
    if any(are_nameless(part.column_names) for part in tables):
        if not any(
            count_usual_names(part.column_names) for part in tables
        ):  # a short file may not show that it has none
            read |= {
                split: _read_all(files[split], replace(options, header_row=0))
                for split, parts in read.items()
                if not all(are_nameless(part.column_names) for part in parts)
            }
        bare = [files[split][0].name for split, parts in read.items() if are_nameless(parts[0].column_names)]
        source.notes.append(
            f"The first row of {listing(bare)} is read as data, and the columns are numbered. If it names them, pass "
            "--header_row 1."
        )
    for split, paths in files.items():
        parts = read[split]
        source.tables[split], source.folders[split] = stack(parts), paths[0].parent
        of_cells, of_lists = class_names_in(parts[0].schema)
        source.value_names, source.list_names = source.value_names | of_cells, source.list_names | of_lists
        source.cells_are_text |= table_suffix(paths[0]) != ".parquet"
    states = [(path.resolve(), path.stat()) for paths in files.values() for path in paths]
    source.version = " ".join(f"{path} {state.st_size} {state.st_mtime_ns}" for path, state in states)
    return source


def class_names_in(schema: pa.Schema) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """The columns of ClassLabels, and of lists of them, that `datasets` records. This spares its slow import."""
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features") or {}
    integers = [field.name for field in schema if pa.types.is_integer(field.type)]
    items = {name: feature.get("feature", {}) for name, feature in features.items() if isinstance(feature, dict)}
    return (
        {name: names for name in integers if (names := features.get(name, {}).get("names"))},
        {name: item["names"] for name, item in items.items() if isinstance(item, dict) and item.get("names")},
    )


def _read_all(paths: Sequence[Path], options: Options) -> list[pa.Table]:
    parquet = [path for path in paths if table_suffix(path) == ".parquet" and path.is_file()]
    if len(parquet) < len(paths) or sum(path.stat().st_size for path in parquet) <= LARGEST_PARQUET_IN_MEMORY:
        return [options.read_table(path) for path in paths]
    for path in paths:
        refuse_parquet_bomb(path)
    import datasets

    try:  # `datasets` converts them once to Arrow files, which are mapped and not read
        return [datasets.Dataset.from_parquet([str(path) for path in paths]).data.table]
    except (pa.ArrowInvalid, datasets.exceptions.DatasetsError) as error:
        if isinstance(error.__cause__, OSError) and error.__cause__.errno:
            raise error.__cause__ from None
        raise InputError(f"Cannot read {paths[0]}: {error.__cause__ or error}. Export it again.") from error
