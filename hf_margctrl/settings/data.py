"""The flags that say which data to read, and what in it is a shortcut."""

from dataclasses import dataclass, fields
from typing import Any, Literal

from hf_margctrl.settings.flags import flag

NO_MODEL = "none"
ZERO_SHOT_MODEL = "MoritzLaurer/deberta-v3-base-zeroshot-v2.0"
SUBJECT_MODEL = "facebook/dinov2-small"
PIXEL_RANGE_HELP = (
    "the values that are black and white in 16-bit and float images, such as 0 4095 (default: those saved with the "
    "model, else measured once over all the data)"
)


@dataclass(kw_only=True)
class TableSettings:
    """Tables (needed only where a file is ambiguous)"""

    encoding: str | None = flag(None, "the encoding of text tables, such as cp1251")
    delimiter: str | None = flag(None, "the character between cells, or 'tab'")
    header_row: int | None = flag(
        None, "the row that holds the column names, counted from 1; with 0 there is none, and they are column_1, ..."
    )
    sheet: str | None = flag(None, "the workbook's sheet")

    def table_keywords(self) -> dict[str, Any]:
        """The arguments of `read_table`."""
        return {field.name: getattr(self, field.name) for field in fields(TableSettings)}


@dataclass(kw_only=True)
class DataSettings(TableSettings):
    """Data"""

    dataset: str | None = flag(None, "a benchmark's name, a Hub id, a folder or a table (default: linear)")
    dataset_config: str | None = flag(None, "a Hub dataset's configuration, or a benchmark's options (rho=0.99)")
    revision: str | None = flag(None, "the Hub dataset's revision")
    data_dir: str | None = flag(None, "a local copy of the benchmark, in its original layout")
    train_file: str | None = flag(None, "the training table, instead of --dataset")
    validation_file: str | None = flag(None, "the validation table")
    test_file: str | None = flag(None, "the test table")
    label_column: list[str] | str | None = flag(
        None,
        "the column of classes, or a column of 0 and 1 for each label; in nested folders, the level that names the "
        "classes: folder_1 (the outer), folder_2, ...; 'none' reads no labels",
    )
    multi_label: bool | None = flag(
        None,
        "a row has any number of labels, as a list or joined by commas; false reads several label columns as one-hot "
        "classes",
    )
    label_names: list[str] | None = flag(None, "the classes, in the order that the model should have them")
    unlabelled: list[str] | None = flag(
        None,
        "labels that mean 'no label', such as unknown; their rows are left out, as are those with -, ? or n/a unless "
        "--label_names lists them",
    )
    review_column: str | None = flag(
        None,
        "the column in which labels were accepted or rejected; rejected and skipped rows are left out (default: an "
        "annotation tool's own, such as Prodigy's answer; 'none' keeps every row)",
    )
    text_column: list[str] | None = flag(None, "the column of text, or two columns for sentence pairs")
    preference_columns: list[str] | None = flag(
        None, "for pairs of answers: [prompt] chosen rejected, if named otherwise"
    )
    image_column: str | None = flag(None, "the column of images, or of their paths, file names or ids")
    pixel_range: list[float] | None = flag(None, PIXEL_RANGE_HELP)
    audio_column: str | None = flag(None, "the column of sounds, or of their paths, file names or ids")
    feature_columns: list[str] | None = flag(None, "the numbers and categories of a table that are the input")
    split_by: str | None = flag(
        None,
        "rows that share this column's value, such as a patient's id, stay together (default: an evident id; "
        "'none' joins only copies)",
    )
    split_column: str | None = flag(None, "the column that says train, validation or test; 'none' ignores it")
    group_columns: list[str] | None = flag(None, "attributes that define groups; 'none' hides a benchmark's own")
    fill_groups: str | None = flag(None, "the value for rows that a group column leaves empty, such as unknown")
    group_mode: Literal["intersection", "overlap"] | None = flag(
        None, "groups are the attributes' intersections (default), or one overlapping group for each column"
    )
    group_bins: list[str] | None = flag(
        None, "bin a numeric group column: age=4 for four bins of equal size, or age=30,60 to cut at those values"
    )
    validation_from_train: float | None = flag(
        None, "cut this share of the training split off for validation, and leave the dataset's own unused"
    )
    split_seed: int = flag(0, "the seed of made splits and generated data; --seed does not change them")
    skip_unreadable: bool = flag(False, "leave out images or sounds that cannot be read, instead of stopping")
    trust_remote_code: bool = flag(False, "let a model's repository run its own code")

    @property
    def has_several_labels(self) -> bool:
        has_columns = isinstance(self.label_column, list) and len(self.label_column) > 1
        return has_columns if self.multi_label is None else self.multi_label

    @property
    def reads_labels(self) -> bool:
        return [
            str(name).lower()
            for name in ([self.label_column] if isinstance(self.label_column, str | int) else self.label_column or [])
        ] != ["none"]

    @property
    def data_files(self) -> list[str | None]:
        return [self.dataset, self.train_file, self.validation_file, self.test_file]

    def data_keywords(self, **changes: Any) -> dict[str, Any]:
        """The arguments of `load_task`."""
        names = [field.name for field in fields(DataSettings) if field.name != "trust_remote_code"]
        return {name: getattr(self, name) for name in names} | changes


@dataclass(kw_only=True)
class ShortcutSettings:
    """Shortcuts"""

    shortcut: list[str] | None = flag(
        None,
        "boilerplate, length, background, part:hypothesis, family:countries, words:muslim,islam, regex:PATTERN, "
        "column:site, concept:water|land, pair:negation, formatting, phrases:flattery, position or found:runs/a#1,3",
    )
    not_shortcut: list[str] | None = flag(
        None, "real reasons, in the same forms, which no check or search then holds against the model"
    )
    concept_model: str | None = flag(
        None,
        "scores a concept:, names image cues and reads class names (default: SigLIP or MiniLM; 'none' does without)",
    )
    cue_names: list[str] | None = flag(None, "more descriptions to try as names of image cues, such as 'a chest drain'")
    zero_shot_model: str | None = flag(
        None, f"tells real reasons from shortcuts among words (default: {ZERO_SHOT_MODEL}; 'none' does without)"
    )
    subject_model: str | None = flag(None, f"finds an image's subject (default: {SUBJECT_MODEL}; 'none' does without)")
    heat_maps: bool = flag(True, "show where the model looks in the report's examples")
