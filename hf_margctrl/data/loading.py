"""The data flags in, a Task out."""

import difflib
from pathlib import Path
from typing import Any

from hf_margctrl.data.benchmarks import BENCHMARKS, DEFAULT_BENCHMARK
from hf_margctrl.data.prepare.assembly import assemble
from hf_margctrl.data.read.folders import read_folder
from hf_margctrl.data.read.hub_datasets import UnknownDataset, read_hub
from hf_margctrl.data.read.source import UNSPLIT, Source
from hf_margctrl.data.read.table_files import read_files
from hf_margctrl.data.read.tables import is_table
from hf_margctrl.data.task import Task
from hf_margctrl.errors import DataTooLarge, InputError, unknown
from hf_margctrl.settings.data import DataSettings


def load_task(dataset: Any = None, *, for_training: bool = True, **flags: Any) -> Task:
    """Read, label and group the data. For training, missing splits are made and the result is checked.

    Otherwise the splits are the data's own, and data that has none comes back under `all`.
    """
    settings = DataSettings(dataset=dataset, **flags)
    _refuse_bad_flags(settings)
    given = {"train": settings.train_file, "validation": settings.validation_file, "test": settings.test_file}
    files = {split: [Path(path).expanduser()] for split, path in given.items() if path}
    if files and settings.dataset:
        raise InputError("Give either --dataset or a file for each split (--train_file and the like), not both.")
    if files and for_training and "train" not in files:
        raise InputError("Training needs --train_file beside --validation_file or --test_file.")
    benchmark = None if files else BENCHMARKS.get((settings.dataset or DEFAULT_BENCHMARK).lower())
    if benchmark:
        source = benchmark.load(settings)
    elif settings.data_dir:
        raise InputError(
            f"--data_dir is the local copy of a benchmark ({', '.join(BENCHMARKS)}). Give your own folder as --dataset."
        )
    elif files:
        source = read_files(files, next(iter(files.values()))[0].name, settings)
    else:
        source = _read_dataset(str(settings.dataset), settings)
    try:
        task = assemble(source, settings, for_training=for_training)
    except MemoryError as error:
        raise DataTooLarge(source.name) from error
    task.default_model = benchmark.default_model if benchmark else None
    return task


def _refuse_bad_flags(settings: DataSettings) -> None:
    if settings.validation_from_train is not None and not 0 < settings.validation_from_train < 1:
        raise InputError("--validation_from_train is a share of the training split: between 0 and 1, such as 0.2.")
    if settings.split_seed < 0:
        raise InputError("--split_seed must be 0 or more.")
    if settings.dataset is not None and not settings.dataset.strip():
        raise InputError(f"--dataset is empty. Give a file, a folder, a Hub id or one of: {', '.join(BENCHMARKS)}.")


def _read_dataset(name: str, settings: DataSettings) -> Source:
    path = Path(name).expanduser()
    if path.is_dir():
        return read_folder(path, settings)
    if path.exists():
        return read_files({UNSPLIT: [path]}, path.name, settings)
    others = f"--dataset takes a file, a folder, a Hub id (owner/name) or one of: {', '.join(BENCHMARKS)}."
    if is_table(path) or name.count("/") > 1 or name.startswith(("/", ".", "~")) or name.endswith("/") or "\\" in name:
        raise InputError(f"There is no file or folder {name}. {others}")
    if "/" not in name and difflib.get_close_matches(name.lower(), BENCHMARKS, cutoff=0.8):
        raise unknown("benchmark", name, BENCHMARKS)
    try:
        return read_hub(name, settings.dataset_config, settings.revision)
    except InputError as error:
        if isinstance(error, UnknownDataset) or "/" not in name:
            raise InputError(f"{error} No file or folder has that name. {others}") from error
        raise
