"""The flags of `hf-margctrl predict`."""

from dataclasses import dataclass
from pathlib import Path

from hf_margctrl.errors import InputError
from hf_margctrl.settings.data import PIXEL_RANGE_HELP, TableSettings
from hf_margctrl.settings.flags import flag
from hf_margctrl.settings.hardware import HardwareSettings

OUTPUT_SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet")


@dataclass(kw_only=True)
class PredictSettings(TableSettings, HardwareSettings):
    """Predict"""

    model: str | None = flag(None, "a classifier or adapter: a Hub id or a folder")
    model_revision: str | None = flag(None, "the model's branch, tag or commit on the Hub (default: main)")
    dataset: str | None = flag(None, "a table, a folder of images or a Hub id. It needs no labels")
    output_file: str | None = flag(None, f"where the rows go, with their predictions: {', '.join(OUTPUT_SUFFIXES)}")
    overwrite_output_file: bool = flag(False, "replace a file that `predict` did not write, or that was changed since")
    dataset_config: str | None = flag(None, "a Hub dataset's configuration")
    revision: str | None = flag(None, "the Hub dataset's revision")
    split: str | None = flag(None, "only this split (default: every row)")
    text_column: list[str] | None = flag(None, "the column of text, or two columns for sentence pairs")
    preference_columns: list[str] | None = flag(
        None, "for pairs of answers: [prompt] chosen rejected, if named otherwise"
    )
    image_column: str | None = flag(None, "the column of images, or of their paths, file names or ids")
    pixel_range: list[float] | None = flag(None, PIXEL_RANGE_HELP)
    audio_column: str | None = flag(None, "the column of sounds, or of their paths, file names or ids")
    positive_label: str | None = flag(None, "the class that --threshold is for")
    threshold: float | None = flag(None, "flag a row from this probability up (default: as saved with the model)")
    max_length: int | None = flag(None, "the most tokens of a text or seconds of a sound (default: as in training)")
    trust_remote_code: bool = flag(False, "let a model's repository run its own code")

    def __post_init__(self) -> None:
        if missing := [f"--{name}" for name in ("model", "dataset", "output_file") if not getattr(self, name)]:
            raise InputError(
                f"Give {' and '.join(missing)}, as in: --model runs/fixed --dataset new.csv --output_file out.csv"
            )
        refuse_unwritable(str(self.output_file))
        if self.max_length is not None and self.max_length < 1:
            raise InputError(f"--max_length must be at least 1, not {self.max_length}.")


def refuse_unwritable(output_file: str) -> None:
    if Path(output_file).suffix.lower() not in OUTPUT_SUFFIXES:
        raise InputError(f"Cannot write {output_file}. End --output_file in {', '.join(OUTPUT_SUFFIXES)}.")
