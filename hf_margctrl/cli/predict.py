"""`hf-margctrl predict`: the input's rows, each with its prediction and probabilities."""

from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

import pyarrow as pa

from hf_margctrl.api.objects import classifier_of
from hf_margctrl.api.predicting import predict as predict_rows
from hf_margctrl.cli.output_file import write_rows
from hf_margctrl.data.loading import UNLABELLED_FLAGS, load_inputs
from hf_margctrl.data.processes import is_main_process
from hf_margctrl.data.roles.inputs import INPUT_FLAGS
from hf_margctrl.data.source import UNSPLIT
from hf_margctrl.errors import InputError
from hf_margctrl.hardware import running_on
from hf_margctrl.results.stored import read_results
from hf_margctrl.settings.flags import changed_flags
from hf_margctrl.settings.predict import PredictSettings
from hf_margctrl.settings.thresholds import ThresholdSettings

if TYPE_CHECKING:
    from hf_margctrl.models.classifiers.networks import Network


def predict(settings: PredictSettings) -> None:
    deciding = ThresholdSettings(positive_label=settings.positive_label, threshold=settings.threshold)
    deciding.check_thresholds()
    with running_on(settings.hardware):
        make = partial(_with_predictions, settings, deciding)
        if is_main_process():
            write_rows(make, str(settings.output_file), settings.overwrite_output_file, [settings.dataset])
        else:  # it takes its share of the rows
            make()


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
