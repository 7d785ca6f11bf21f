"""Data and the flags that describe it in, a Task out."""

import difflib
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from hf_margctrl.data.benchmarks import BENCHMARKS, DEFAULT_BENCHMARK
from hf_margctrl.data.benchmarks.shared import Request
from hf_margctrl.data.modalities import MODALITIES
from hf_margctrl.data.prepare.assembly import assemble
from hf_margctrl.data.prepare.inputs import FindInputs, find_inputs
from hf_margctrl.data.prepare.unlabelled import assemble_inputs, find_inputs_of_kind
from hf_margctrl.data.read.folders import read_folder
from hf_margctrl.data.read.source import UNSPLIT, Source
from hf_margctrl.data.read.table_files import ReadTable, read_files
from hf_margctrl.data.read.tables import is_table, read_table
from hf_margctrl.data.task import Task
from hf_margctrl.errors import DataTooLarge, InputError, unknown
from hf_margctrl.metrics.attributes import GroupMode

Names = Sequence[str] | None
AnyPath = str | os.PathLike[str] | None


def load_task(
    dataset: Any = None,
    *,
    for_training: bool = True,
    inputs_optional: bool = False,
    dataset_config: str | None = None,
    revision: str | None = None,
    data_dir: AnyPath = None,
    train_file: AnyPath = None,
    validation_file: AnyPath = None,
    test_file: AnyPath = None,
    label_column: str | None = None,
    label_names: Names = None,
    text_column: Names = None,
    image_column: str | None = None,
    feature_columns: Names = None,
    split_column: str | None = None,
    group_columns: Names = None,
    group_mode: GroupMode | None = None,
    group_bins: Names = None,
    validation_from_train: float | None = None,
    split_seed: int = 0,
    skip_unreadable: bool = False,
    encoding: str | None = None,
    delimiter: str | None = None,
    header_row: int | None = None,
    sheet: str | None = None,
) -> Task:
    """Read, label and group a path, a benchmark, a Hub id, a DataFrame, a `Dataset`, or a dict of those by split.

    For training, missing splits are made and the result is checked. Otherwise the splits are the data's own, and data
    that has none comes back under `all`. With `inputs_optional`, data with no evident input is of the kind `table`.
    """
    if validation_from_train is not None and not 0 < validation_from_train < 1:
        raise InputError("--validation_from_train is a share of the training split: between 0 and 1, such as 0.2.")
    if split_seed < 0:
        raise InputError("--split_seed must be 0 or more.")
    given = {"train": train_file, "validation": validation_file, "test": test_file}
    files = {split: [Path(path).expanduser()] for split, path in given.items() if path}
    if files and dataset is not None:
        raise InputError("Give either --dataset or a file for each split (--train_file and the like), not both.")
    if files and for_training and "train" not in files:
        raise InputError("Training needs --train_file beside --validation_file or --test_file.")
    chosen = {"image": _listed(image_column), "text": _listed(text_column), "table": _listed(feature_columns)}
    find = partial(find_inputs, chosen=chosen, optional=inputs_optional)
    read = partial(read_table, encoding=encoding, delimiter=delimiter, header_row=header_row, sheet=sheet)
    if files and not data_dir:
        source = read_files(files, next(iter(files.values()))[0].name, read)
    else:
        name = DEFAULT_BENCHMARK if dataset is None and not files else dataset
        request = Request(name, dataset_config, revision, data_dir, split_seed)
        source = _read(request, read, find, label_column, split_column)
    source.label_column = source.label_column if label_column in (None, "") else str(label_column)
    source.split_column = split_column or source.split_column
    source.group_mode = group_mode or source.group_mode
    try:
        return assemble(
            source,
            find,
            for_training=for_training,
            label_names=_listed(label_names),
            group_columns=_listed(group_columns),
            group_bins=_listed(group_bins),
            validation_from_train=validation_from_train,
            split_seed=split_seed,
            skip_unreadable=skip_unreadable,
        )
    except MemoryError as error:
        raise DataTooLarge(source.name) from error


def load_inputs(
    dataset: Any,
    kind: str,
    *,
    preferred: Names = None,
    split: str | None = None,
    dataset_config: str | None = None,
    revision: str | None = None,
    data_dir: AnyPath = None,
    text_column: Names = None,
    image_column: str | None = None,
    feature_columns: Names = None,
    split_column: str | None = None,
    split_seed: int = 0,
    encoding: str | None = None,
    delimiter: str | None = None,
    header_row: int | None = None,
    sheet: str | None = None,
) -> Task:
    """Every row to predict, in its order, as the split `all`. No label is read, and 0 stands in for it.

    Besides what `load_task` takes, `dataset` may be a list of texts, pairs, paths or images, or a 2-D array.
    `preferred` are the columns that the model was trained on, and `split` keeps only that split's rows.
    """
    chosen = {"image": _listed(image_column), "text": _listed(text_column), "table": _listed(feature_columns)}
    find = partial(find_inputs_of_kind, kind=kind, chosen=chosen, preferred=_listed(preferred) or [])
    if not isinstance(dataset, str | os.PathLike):
        from hf_margctrl.data.read.objects import LISTS, read_list

        if isinstance(dataset, LISTS):
            source = read_list(dataset, MODALITIES[kind], _listed(preferred) or [])
            # Bare inputs have no names for a flag to choose among.
            find = partial(find, chosen={}, preferred=[]) if source.kind else find
            return assemble_inputs(source, find, split)
    read = partial(read_table, encoding=encoding, delimiter=delimiter, header_row=header_row, sheet=sheet)
    request = Request(dataset, dataset_config, revision, data_dir, split_seed)
    source = _read(request, read, find, None, split_column, needs_labels=False)
    source.split_column = split_column or source.split_column
    return assemble_inputs(source, find, split)


def _listed(names: Any) -> list[str] | None:
    """In Python one name may stand alone, and a DataFrame's columns and classes need not be named by strings."""
    if names is None or (isinstance(names, str) and not names):
        return None
    return [str(name) for name in ([names] if isinstance(names, str | int) else names)]


def _read(
    request: Request,
    read: ReadTable,
    find: FindInputs,
    label_column: str | None,
    split_column: str | None,
    needs_labels: bool = True,
) -> Source:
    dataset, benchmarks = request.dataset, ", ".join(BENCHMARKS)
    if isinstance(dataset, str) and dataset.lower() in BENCHMARKS:
        return BENCHMARKS[dataset.lower()].load(request)
    if request.data_dir:
        raise InputError(
            f"--data_dir is the local copy of a benchmark ({benchmarks}). Give your own folder as --dataset."
        )
    if not isinstance(dataset, str | os.PathLike):
        from hf_margctrl.data.read.objects import read_object

        return read_object(dataset)
    name, path = os.fspath(dataset), Path(dataset).expanduser()
    if not name.strip():
        raise InputError(f"--dataset is empty. Give a file, a folder, a Hub id or one of: {benchmarks}.")
    if path.is_dir():
        return read_folder(path, read, find, label_column, split_column, needs_labels=needs_labels)
    if path.exists():
        return read_files({UNSPLIT: [path]}, path.name, read)
    others = f"--dataset takes a file, a folder, a Hub id (owner/name) or one of: {benchmarks}."
    is_path = name.count("/") > 1 or name.startswith(("/", ".", "~")) or name.endswith("/") or "\\" in name
    if is_path or is_table(path) or not isinstance(dataset, str):
        raise InputError(f"There is no file or folder {name}. {others}")
    if "/" not in name and difflib.get_close_matches(name.lower(), BENCHMARKS, cutoff=0.8):
        raise unknown("benchmark", name, BENCHMARKS)
    from hf_margctrl.data.read.hub_datasets import UnknownDataset, read_hub

    try:
        return read_hub(name, request.config, request.revision)
    except InputError as error:
        if isinstance(error, UnknownDataset) or "/" not in name:
            raise InputError(f"{error} No file or folder has that name. {others}") from error
        raise
