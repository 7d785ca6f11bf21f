"""`hf-margctrl predict`: the input's rows, each with its prediction and probabilities."""

import logging
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, cast

import pyarrow as pa
import pyarrow.parquet as pq

from hf_margctrl.api.objects import classifier_of
from hf_margctrl.api.predicting import predict as predict_rows
from hf_margctrl.data.loading import UNLABELLED_FLAGS, load_inputs
from hf_margctrl.data.prepare.inputs import INPUT_FLAGS
from hf_margctrl.data.processes import is_main_process
from hf_margctrl.data.read.source import UNSPLIT
from hf_margctrl.errors import InputError
from hf_margctrl.files import atomic_path, cache_folder, write_text
from hf_margctrl.hardware import running_on
from hf_margctrl.report.wording import never_a_formula
from hf_margctrl.results.stored import read_results
from hf_margctrl.results.written import checksum
from hf_margctrl.settings.flags import changed_flags
from hf_margctrl.settings.predict import PredictSettings
from hf_margctrl.settings.thresholds import ThresholdSettings

if TYPE_CHECKING:
    from hf_margctrl.auditing.networks import Network

logger = logging.getLogger(__name__)


def predict(settings: PredictSettings) -> None:
    path = Path(str(settings.output_file)).expanduser()
    deciding = ThresholdSettings(positive_label=settings.positive_label, threshold=settings.threshold)
    deciding.check_thresholds()
    if not is_main_process():  # it takes its share of the rows
        _predicted(settings, deciding)
        return
    is_input = path.resolve() == Path(str(settings.dataset)).expanduser().resolve()
    if path.exists() and not settings.overwrite_output_file and (is_input or not _receipt(path).exists()):
        raise InputError(
            f"{path} exists, and would be lost. Choose another --output_file, or pass --overwrite_output_file."
        )
    with atomic_path(path) as temporary:
        temporary.touch()  # a place that cannot be written is found before the long work
        _write(table := _predicted(settings, deciding), temporary)
    write_text(_receipt(path), "")
    logger.info("Wrote %s rows to %s", f"{len(table):,}", path)


def _predicted(settings: PredictSettings, deciding: ThresholdSettings) -> pa.Table:
    with running_on(settings.hardware):
        return _with_predictions(settings, deciding)


def _with_predictions(settings: PredictSettings, deciding: ThresholdSettings) -> pa.Table:
    trained_on = {}
    with suppress(InputError):
        trained_on = read_results(Path(str(settings.model)).expanduser()).get("dataset", {})
    flags = {
        name: value for name, value in changed_flags(settings, PredictSettings).items() if name in UNLABELLED_FLAGS
    }
    load = cache(
        lambda: classifier_of(
            settings.model, None, settings.max_length, settings.trust_remote_code, settings.model_revision
        )
    )
    # Where the kind of input is known without the model, a wrong column is reported before that is loaded.
    named = next((kind for kind, name in INPUT_FLAGS.items() if name in flags), None)
    kind = trained_on.get("kind") or named or cast("Network", load()).kind
    preferred = trained_on.get("input_names") or (None if named else cast("Network", load()).input_names)
    task = load_inputs(settings.dataset, kind, preferred=preferred, **flags)
    predicted = predict_rows(load(), task, deciding)
    table = task.original(UNSPLIT)
    table = table.rename_columns([f"source_{name}" if name in predicted else name for name in table.column_names])
    for name in predicted:
        table = table.append_column(name, pa.array(predicted[name]))
    return table


def _receipt(path: Path) -> Path:
    """It exists for a file that `predict` wrote and nobody has changed."""
    return cache_folder() / "predicted" / checksum(path)


def _write(table: pa.Table, path: Path) -> None:
    if (suffix := path.suffix.lower()) == ".parquet":
        pq.write_table(table, path)
        return
    # A text file can name an image or a sound, but not hold it.
    columns = [own.flatten()[own.type.get_field_index("path")] if _holds_files(own) else own for own in table.columns]
    frame = pa.table(columns, table.column_names).to_pandas(integer_object_nulls=True)
    if suffix == ".jsonl":
        frame.to_json(path, orient="records", lines=True, force_ascii=False, date_format="iso", double_precision=15)
    else:
        frame = frame.map(lambda cell: never_a_formula(cell.tolist() if hasattr(cell, "shape") else cell))
        frame.rename(columns=never_a_formula).to_csv(path, sep="\t" if suffix == ".tsv" else ",", index=False)


def _holds_files(column: pa.ChunkedArray) -> bool:
    return pa.types.is_struct(column.type) and {field.name for field in column.type} == {"bytes", "path"}
