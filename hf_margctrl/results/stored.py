"""What a run leaves in its folder: `results.json` and each row's predictions."""

import json
from collections.abc import Collection, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hf_margctrl.data.columns import listing
from hf_margctrl.data.split_names import split_name
from hf_margctrl.errors import InputError, unknown
from hf_margctrl.files import atomic_path, write_json
from hf_margctrl.results.predictions import SplitPredictions
from hf_margctrl.results.records import Results

FORMAT_VERSION = 1
RESULTS_FILE = "results.json"
PREDICTIONS_FILE = "predictions.parquet"

REPORT_FILE, CARD_FILE = "report.html", "README.md"

ADAPTER_CONFIG = "adapter_config.json"
RECORDED_PACKAGES = ("hf-margctrl", "torch", "transformers", "datasets", "timm", "peft")


def choose_split(available: Collection[str], wanted: str | None) -> str:
    """The one that is wanted, or else that which says most about a model."""
    if wanted is not None:
        if (name := wanted if wanted in available else split_name(wanted)) not in available:
            raise unknown("split", wanted, available)
        return name
    for name in ("test", "validation"):
        if name in available:
            return name
    if len(available) > 1:
        raise InputError(f"The data has no test or validation split. Choose with --split: {listing(list(available))}.")
    return next(iter(available))


def refuse_finished_run(folder: Path, overwrite: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"--output_dir {folder} is a file. Choose a folder.")
    if (folder / RESULTS_FILE).exists() and not overwrite:
        raise InputError(
            f"{folder} holds a finished run. Choose another --output_dir, or replace it with --overwrite_output_dir."
        )


def write_results(folder: Path, results: Mapping[str, Any]) -> Results:
    """Write `results.json`. Its presence marks a finished run, so write it after the files that it describes."""
    versions = {package: _installed_version(package) for package in RECORDED_PACKAGES}
    stored = {"format_version": FORMAT_VERSION, **results, "versions": versions}
    write_json(folder / RESULTS_FILE, stored)
    return Results.of(stored)


def read_results(folder: Path) -> Results:
    path = folder / RESULTS_FILE
    if not path.is_file():
        raise InputError(f"{folder} has no {RESULTS_FILE}. Name the --output_dir of a finished run.")
    try:
        results = json.loads(path.read_text(encoding="utf-8-sig"))
        newer = results["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged, or hf-margctrl did not write it. Repeat the run.") from error
    if newer:
        raise InputError(f"{path} has format version {results['format_version']}. Upgrade hf-margctrl to read it.")
    return Results.of(results)


def write_predictions(folder: Path, splits: Mapping[str, SplitPredictions]) -> None:
    first = next(iter(splits.values()))
    description = {
        "format_version": FORMAT_VERSION,
        "label_names": list(first.label_names),
        "group_mode": first.group_mode,
        **{name: getattr(first, name) for name in DESCRIBED},
        "fingerprints": {name: split.fingerprint() for name, split in splits.items()},
    }
    table = pa.concat_tables([_as_table(name, split) for name, split in splits.items()], promote_options="default")
    with atomic_path(folder / PREDICTIONS_FILE) as temporary:
        pq.write_table(table.replace_schema_metadata({"hf_margctrl": json.dumps(description)}), temporary)


def read_predictions(folder: Path) -> dict[str, SplitPredictions]:
    path = folder / PREDICTIONS_FILE
    try:
        table = pq.read_table(path)
        description = json.loads(table.schema.metadata[b"hf_margctrl"])
    except (OSError, pa.ArrowInvalid, KeyError, TypeError) as error:
        raise InputError(f"{path} is missing or damaged. Name the --output_dir of a finished run.") from error
    return {
        name: _from_table(table.filter(pa.compute.field("split") == name), description)
        for name in description["fingerprints"]
    }


OWN_COLUMNS = ("split", "row_id", "label", "prediction", "logits")
EXTRA_COLUMNS = {"units": "hf_margctrl:owner", "log_odds": "hf_margctrl:log_odds"}
DESCRIBED = ("positive_label", "thresholds", "is_multi_label")


def _as_table(name: str, split: SplitPredictions) -> pa.Table:
    names = pa.array(split.label_names, pa.string())
    columns = {
        "split": pa.repeat(name, len(split.labels)),
        "row_id": split.row_ids,
        "label": names.take(split.labels),
        # A prediction of a class that the data does not have is -1, and is stored as null.
        "prediction": names.take(pa.array(split.predictions, mask=split.predictions < 0)),
    }
    if split.logits is not None:
        values = pa.array(split.logits.astype(np.float32).ravel())
        columns["logits"] = pa.FixedSizeListArray.from_arrays(values, split.logits.shape[1])
    columns |= {column: values for key, column in EXTRA_COLUMNS.items() if (values := getattr(split, key)) is not None}
    for column, attribute in split.group_columns.items():
        columns[f"group:{column}" if column in OWN_COLUMNS or column.startswith("group:") else column] = attribute
    return pa.table(columns)


def _from_table(table: pa.Table, description: dict[str, Any]) -> SplitPredictions:
    def class_ids(column: str) -> np.ndarray:
        ids = pa.compute.index_in(table[column], pa.array(description["label_names"], pa.string()))
        return ids.fill_null(-1).to_numpy().astype(np.int64)

    logits = None
    if "logits" in table.column_names:
        logits = table["logits"].combine_chunks().flatten().to_numpy().reshape(len(table), -1)
    return SplitPredictions(
        row_ids=table["row_id"].combine_chunks(),
        labels=class_ids("label"),
        predictions=class_ids("prediction"),
        logits=logits,
        label_names=description["label_names"],
        group_columns={
            column.removeprefix("group:"): table[column].combine_chunks()
            for column in table.column_names
            if column not in (*OWN_COLUMNS, *EXTRA_COLUMNS.values()) and table[column].null_count < len(table)
        },
        group_mode=description["group_mode"],
        **{key: table[column].to_numpy() for key, column in EXTRA_COLUMNS.items() if column in table.column_names},
        **{name: description[name] for name in DESCRIBED if name in description},
    )


def _installed_version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None
