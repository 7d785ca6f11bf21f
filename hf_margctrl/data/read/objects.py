"""DataFrames, `datasets` objects and plain lists as a Source. The objects are never changed."""

import io
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from PIL import Image, ImageOps

from hf_margctrl.data.modalities import Modality
from hf_margctrl.data.modalities.decoding import upright_rgb
from hf_margctrl.data.modalities.deep_pixels import is_deep_grey
from hf_margctrl.data.modalities.stored_files import FILE_TYPE
from hf_margctrl.data.source import UNSPLIT, Source
from hf_margctrl.data.split_names import with_standard_names
from hf_margctrl.data.tables.layout import column_names
from hf_margctrl.errors import InputError

LARGEST_STRING_COLUMN = 2**31 - 1
LISTS = (list, tuple, np.ndarray, pd.Series)
LIST_NAME = "the list of inputs"


def read_object(data: Any, frame_name: str = "DataFrame") -> Source:
    if (
        isinstance(data, Mapping)
        and data
        and all(isinstance(part, LISTS) and not _are_records(part) for part in data.values())
    ):
        data = pd.DataFrame({name: list(part) for name, part in data.items()})
    parts = {split: _as_frame(part) for split, part in (data if isinstance(data, Mapping) else {UNSPLIT: data}).items()}
    if parts and all(isinstance(part, pd.DataFrame) for part in parts.values()):
        frames = with_standard_names(parts)
        typed = {split: _typed_table(frame) for split, frame in frames.items()}
        tables = {split: _as_saved(typed[split], frame) for split, frame in frames.items()}
        return Source(tables=tables, typed_tables=typed, name=frame_name)
    datasets = sys.modules.get("datasets")  # whoever has a Dataset has imported it
    if parts and datasets and all(isinstance(part, datasets.Dataset) for part in parts.values()):
        from hf_margctrl.data.read.hub_datasets import source_of

        return source_of(parts, "DatasetDict" if isinstance(data, Mapping) else "Dataset")
    kinds = " and ".join(sorted({type(part).__name__ for part in parts.values()})) or "nothing"
    raise InputError(
        f"Cannot read data given as {'a dict of ' * isinstance(data, Mapping)}{kinds}. Give a DataFrame, a "
        "datasets.Dataset, a dict of one of these for each split, a path or a Hub id."
    )


def read_list(rows: Any, modality: Modality, preferred: Sequence[str]) -> Source:
    """Bare inputs: texts, pairs, paths, images, or the rows of an array. Dicts are rows of a table."""
    rows = list(rows)
    if not rows:
        raise InputError("The list of inputs is empty. Give at least one row.")
    if _are_records(rows):
        return read_object(rows, LIST_NAME)
    widths = {len(row) if isinstance(row, LISTS) else 0 for row in rows}
    if len(modality.columns) == 1 or widths == {0}:
        frame = pd.DataFrame({0: pd.Series(rows, dtype=object)})
    elif len(widths) == 1 and (not modality.columns or max(widths) <= len(modality.columns)):
        frame = pd.DataFrame([list(row) for row in rows])
    else:
        shape = f"one {modality.name} or a pair" if modality.columns else "one value for each of the model's columns"
        raise InputError(f"The rows hold {', '.join(str(max(n, 1)) for n in sorted(widths))} values. Give all {shape}.")
    names = modality.columns[: frame.shape[1]] or (preferred if len(preferred) == frame.shape[1] else frame.columns)
    source = read_object(frame.set_axis(list(names), axis=1), LIST_NAME)
    source.kind, source.input_columns = modality.name, [str(name) for name in names]
    return source


def _as_frame(data: Any) -> Any:
    """A table of polars, Arrow or any library that speaks Arrow, or a list of dicts. Anything else stays as it is."""
    data = data.collect() if type(data).__name__ == "LazyFrame" else data
    if hasattr(data, "__arrow_c_stream__") and not isinstance(data, pd.DataFrame | pd.Series):
        return pa.table(data).to_pandas(integer_object_nulls=True)
    return pd.DataFrame(data) if _are_records(data) else data


def _are_records(data: Any) -> bool:
    return isinstance(data, list | tuple) and bool(data) and isinstance(data[0], Mapping) and not _is_image(data[0])


def _typed_table(frame: pd.DataFrame) -> pa.Table:
    """Every column in its own type where Arrow has one, and otherwise as text. The index is not read."""
    names = [".".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in frame.columns]
    if "" in names or len(set(names)) < len(names):
        names = column_names(names)
    return pa.table([_typed_column(frame.iloc[:, index], name) for index, name in enumerate(names)], names=names)


def _as_saved(table: pa.Table, frame: pd.DataFrame) -> pa.Table:
    """Categories and times as a CSV would spell them."""
    for index, field in enumerate(table.schema):
        if pa.types.is_dictionary(field.type) or pa.types.is_temporal(field.type):
            table = table.set_column(index, field.name, _text(frame.iloc[:, index]))
    return table


def _typed_column(series: pd.Series, name: str) -> pa.Array:
    if series.dtype == object and any(map(_is_image, series)):
        return pa.array([_image_cell(cell, name, row) for row, cell in enumerate(series)], FILE_TYPE)
    if isinstance(series.dtype, pd.SparseDtype):
        series = series.sparse.to_dense()
    try:
        column = pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError):
        if all(getattr(cell, "ndim", 0) == 1 or _is_missing(cell) for cell in series):  # tensors, or mixed arrays
            return pa.array([None if _is_missing(cell) else cell.tolist() for cell in series])
        return _text(series)
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if isinstance(kind, pa.BaseExtensionType) or kind == pa.null():  # intervals, periods, or no value at all
        return _text(series)
    fits = column.type == pa.large_string() and column.nbytes < LARGEST_STRING_COLUMN
    return column.cast(pa.string()) if fits else column


def _text(series: pd.Series) -> pa.Array:
    spelled = series.astype(str) if series.dtype.kind in "mM" else series  # pandas leaves out a time of midnight
    cells = [str(cell).encode(errors="replace") for cell in spelled]
    return pa.array(cells, pa.string(), mask=series.isna().to_numpy())


def _is_missing(cell: Any) -> bool:
    return pd.isna(cell) is True


def _is_image(cell: Any) -> bool:
    if isinstance(cell, np.ndarray):
        is_grey = cell.ndim == 2 and cell.dtype in (np.uint8, np.uint16)
        return is_grey or (cell.dtype == np.uint8 and cell.shape[2:] in ((3,), (4,)))
    return isinstance(cell, Image.Image) or (isinstance(cell, dict) and cell.keys() == {"bytes", "path"})


def _image_cell(cell: Any, name: str, row: int) -> dict[str, Any] | None:
    if not _is_image(cell):
        return None if _is_missing(cell) else {"bytes": cell} if isinstance(cell, bytes) else {"path": str(cell)}
    if isinstance(cell, dict):
        return cell
    file = io.BytesIO()
    try:
        image = cell.copy() if isinstance(cell, Image.Image) else Image.fromarray(cell)
        if is_deep_grey(image):  # it is scaled later, with all the others
            ImageOps.exif_transpose(image).save(file, "TIFF")
        else:
            upright_rgb(image).save(file, "PNG", compress_level=1)
    except (OSError, ValueError, AssertionError) as error:
        raise InputError(
            f"Cannot read the image in data row {row + 1} of {name!r} ({error or 'its file is closed'}). Give its path."
        ) from error
    return {"bytes": file.getvalue()}
