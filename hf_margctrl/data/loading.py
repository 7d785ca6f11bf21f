"""Data and the flags that describe it in, a Task out."""

import difflib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hf_margctrl.data.benchmarks import BENCHMARKS, DEFAULT_BENCHMARK
from hf_margctrl.data.benchmarks.shared import Request
from hf_margctrl.data.columns import listed
from hf_margctrl.data.modalities import MODALITIES
from hf_margctrl.data.options import Options
from hf_margctrl.data.prepare.assembly import assemble
from hf_margctrl.data.prepare.unlabelled import UnlabelledOptions, assemble_inputs
from hf_margctrl.data.read.folders import read_folder
from hf_margctrl.data.read.table_files import read_files
from hf_margctrl.data.roles.inputs import INPUT_FLAGS
from hf_margctrl.data.source import UNSPLIT, Source
from hf_margctrl.data.tables import is_table
from hf_margctrl.data.task import Task
from hf_margctrl.errors import DataTooLarge, InputError, unknown

UNLABELLED_FLAGS = {
    *("dataset_config", "revision", "data_dir", *INPUT_FLAGS.values()),
    *("split", "split_column", "split_seed", "encoding", "delimiter", "header_row", "sheet", "pixel_range"),
}


def load_task(dataset: Any = None, **flags: Any) -> Task:
    """Read, label and group a path, a benchmark, a Hub id, a DataFrame, a `Dataset`, or a dict of those by split.

    `flags` are the fields of `Options`. For training, missing splits are made and the result is checked. Otherwise the
    splits are the data's own, and data that has none comes back under `all`. With `inputs_optional`, data with no
    evident input is of the kind `table`.
    """
    options = Options(**flags)
    if options.validation_from_train is not None and not 0 < options.validation_from_train < 1:
        raise InputError("--validation_from_train is a share of the training split: between 0 and 1, such as 0.2.")
    if options.split_seed < 0:
        raise InputError("--split_seed must be 0 or more.")
    given = {"train": options.train_file, "validation": options.validation_file, "test": options.test_file}
    files = {split: [Path(path).expanduser()] for split, path in given.items() if path}
    if files and dataset is not None:
        raise InputError("Give either --dataset or a file for each split (--train_file and the like), not both.")
    if files and options.for_training and "train" not in files:
        raise InputError("Training needs --train_file beside --validation_file or --test_file.")
    if files and not options.data_dir:
        source = read_files(files, next(iter(files.values()))[0].name, options)
    else:
        source = _read(DEFAULT_BENCHMARK if dataset is None and not files else dataset, options)
    source.split_column = options.split_column or source.split_column
    source.group_mode = options.group_mode or source.group_mode
    try:
        return assemble(source, options)
    except MemoryError as error:
        raise DataTooLarge(source.name) from error


def load_inputs(dataset: Any, kind: str, *, preferred: Sequence[str] | None = None, **flags: Any) -> Task:
    """Every row to predict, in its order, as the split `all`. No label is read, and 0 stands in for it.

    Besides what `load_task` takes, `dataset` may be a list of texts, pairs, paths or images, or a 2-D array.
    """
    if strangers := sorted(flags.keys() - UNLABELLED_FLAGS):
        raise TypeError(f"load_inputs() got an unexpected keyword argument {strangers[0]!r}")
    options = UnlabelledOptions(kind=kind, preferred=listed(preferred) or [], **flags)
    if not isinstance(dataset, str | os.PathLike):
        from hf_margctrl.data.read.objects import LISTS, read_list

        dataset = dataset.to_list() if type(dataset).__name__ == "Series" else dataset  # of pandas or polars
        if isinstance(dataset, LISTS):
            source = read_list(dataset, MODALITIES[kind], options.preferred)
            if source.kind:  # bare inputs have no names for a flag to choose among
                options = UnlabelledOptions(kind=kind, split=options.split, pixel_range=options.pixel_range)
            return assemble_inputs(source, options)
    return assemble_inputs(_read(dataset, options), options)


def _read(dataset: Any, options: Options) -> Source:
    benchmarks = ", ".join(BENCHMARKS)
    if isinstance(dataset, str) and dataset.lower() in BENCHMARKS:
        request = Request(dataset, options.dataset_config, options.revision, options.data_dir, options.split_seed)
        return BENCHMARKS[dataset.lower()].load(request)
    if options.data_dir:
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
        return read_folder(path, options)
    if path.exists():
        return read_files({UNSPLIT: [path]}, path.name, options)
    others = f"--dataset takes a file, a folder, a Hub id (owner/name) or one of: {benchmarks}."
    is_path = name.count("/") > 1 or name.startswith(("/", ".", "~")) or name.endswith("/") or "\\" in name
    if is_path or is_table(path) or not isinstance(dataset, str):
        raise InputError(f"There is no file or folder {name}. {others}")
    if "/" not in name and difflib.get_close_matches(name.lower(), BENCHMARKS, cutoff=0.8):
        raise unknown("benchmark", name, BENCHMARKS)
    from hf_margctrl.data.read.hub_datasets import UnknownDataset, read_hub

    try:
        return read_hub(name, options.dataset_config, options.revision)
    except InputError as error:
        if isinstance(error, UnknownDataset) or "/" not in name:
            raise InputError(f"{error} No file or folder has that name. {others}") from error
        raise
