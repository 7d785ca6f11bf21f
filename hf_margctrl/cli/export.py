"""`hf-margctrl export`: the input's rows, edited, each with its weight."""

from dataclasses import asdict

from hf_margctrl.api.exporting import exported
from hf_margctrl.cli.output_file import write_rows
from hf_margctrl.errors import InputError
from hf_margctrl.settings.export import ExportSettings


def export(settings: ExportSettings) -> None:
    if not settings.output_file:
        raise InputError("Say where the rows go, as in --output_file clean.csv")
    inputs = [*settings.data_files, settings.counter_examples]
    write_rows(
        lambda: exported(settings.dataset, settings.counter_examples, asdict(settings)),
        settings.output_file,
        settings.overwrite_output_file,
        inputs,
        keeps_images=True,
    )
