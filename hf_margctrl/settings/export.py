"""The flags of `hf-margctrl export`."""

from dataclasses import dataclass

from hf_margctrl.errors import InputError
from hf_margctrl.settings.data import DataSettings, ShortcutSettings
from hf_margctrl.settings.flags import flag
from hf_margctrl.settings.predict import OUTPUT_SUFFIXES, refuse_unwritable


@dataclass(kw_only=True)
class ExportSettings(ShortcutSettings, DataSettings):
    """Export"""

    output_file: str | None = flag(None, f"where the edited rows go, with their weights: {', '.join(OUTPUT_SUFFIXES)}")
    overwrite_output_file: bool = flag(False, "replace a file that `export` did not write, or that was changed since")
    counter_examples: str | None = flag(None, "a few labelled rows to add, which get half of their class's weight")

    def __post_init__(self) -> None:
        if not any(self.data_files):
            raise InputError("Give the rows, as in: --dataset posts.csv --shortcut boilerplate --output_file clean.csv")
        if self.output_file:
            refuse_unwritable(self.output_file)
