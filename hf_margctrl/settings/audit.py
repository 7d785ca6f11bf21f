"""The flags of `hf-margctrl audit`."""

import re
from dataclasses import dataclass

from hf_margctrl.errors import InputError, unknown
from hf_margctrl.metrics.measures import GAPS, MEASURES
from hf_margctrl.settings.data import DataSettings, ShortcutSettings
from hf_margctrl.settings.flags import flag
from hf_margctrl.settings.hardware import HardwareSettings
from hf_margctrl.settings.thresholds import ThresholdSettings

DEFAULT_OUTPUT_DIR = "runs/audit"
FLIP_RATE = "flip_rate"
GROUPS_FILE = "groups.parquet"

SAME_FOR_BOTH_CLASSES = {"auroc", "equalised_odds", "selection_gap"}


@dataclass(kw_only=True)
class AuditSettings(ThresholdSettings, ShortcutSettings, DataSettings, HardwareSettings):
    """Audit"""

    model: str | None = flag(None, "the classifier or adapter: a Hub id or a folder. Without one, the data is audited")
    model_revision: str | None = flag(None, "the model's branch, tag or commit on the Hub (default: main)")
    prompt: str | None = flag(
        None, "for a generative model, a text or its file: with {text}, or for a judge {prompt}, {first} and {second}"
    )
    answers: list[str] | None = flag(None, "the words that it answers with: A B for a judge, or yes=unsafe no=safe")
    max_calls: int = flag(10_000, "the most pairs of answers that a judge is asked about, edited ones included")
    predictions: str | None = flag(None, "instead of a model: a table of labels, predictions and groups, or a run")
    prediction_column: str | None = flag(None, "the column of predicted classes in that table")
    split: str | None = flag(None, "the split to score (default: test, else validation, else the only one)")
    label_map: list[str] | None = flag(None, "the data's class for each of the model's, as in LABEL_0=negative")
    max_length: int | None = flag(None, "the most tokens of a text or seconds of a sound (default: as in training)")
    fail_under: float | None = flag(None, "exit with status 3 if worst-group accuracy is under this, such as 0.8")
    gate: list[str] | None = flag(
        None, "exit with status 3 if a check, a group or a gap is worse than this, as in flip_rate=0.05 auroc=0.8"
    )
    baseline: str | None = flag(None, "an earlier run: each --gate is then on how much worse than that this one is")
    report_to: list[str] | None = flag(None, "send the results to these trackers, such as tensorboard")
    model_card: str | None = flag(None, "add the scores to this card's model-index: a README.md, a folder or a Hub id")
    discover: bool | None = flag(
        None, "search beyond the standard checks (default: only without group columns and --shortcut); false skips both"
    )
    cue_kinds: list[str] | None = flag(
        None,
        "only these: background, boilerplate, column, cue (colours), family, formatting, length, part, phrases, "
        "position, slice (clusters), word",
    )
    ignore_columns: list[str] | None = flag(None, "columns that the search should leave out")
    confirm: bool = flag(True, "edit cues, and count the predictions that flip")
    save_groups: bool = flag(False, f"write {GROUPS_FILE}: every split with a column for each shortcut found")
    output_dir: str | None = flag(None, f"where results go (default: {DEFAULT_OUTPUT_DIR}, replacing the last audit)")
    overwrite_output_dir: bool = flag(False, "replace an earlier audit in --output_dir")

    def __post_init__(self) -> None:
        if (self.model and self.predictions) or not (self.model or self.predictions or any(self.data_files)):
            raise InputError(
                "Give either --model, to run a classifier, or --predictions, to score stored predictions, or --dataset "
                "alone, to audit the data."
            )
        if self.baseline and not self.gate:
            raise InputError("--baseline is what gates are measured from. Add one, such as --gate flip_rate=0.02.")
        if not (self.model or self.predictions) and (self.gate or self.fail_under is not None or self.model_card):
            raise InputError(
                "Gates and --model_card are about a model. Give --model or --predictions, or leave them out."
            )
        if FLIP_RATE in self.gates and not (self.model and self.confirm):
            raise InputError("--gate flip_rate needs a model to edit rows for. Give --model, and leave out --confirm.")
        if self.fail_under is not None and not 0 <= self.fail_under <= 1:
            raise InputError(f"--fail_under is a share from 0 to 1, such as 0.8, not {self.fail_under:g}.")
        self.check_thresholds()
        self.gates  # noqa: B018 - refuses bad ones
        if self.max_length is not None and self.max_length < 1:
            raise InputError(f"--max_length must be at least 1, not {self.max_length}.")
        if self.max_calls < 2:
            raise InputError(f"--max_calls must be at least 2, for one pair in both orders, not {self.max_calls}.")
        if (self.prompt or self.answers) and not self.model:
            raise InputError("--prompt and --answers are for a generative model. Name it with --model.")
        if self.validation_from_train is not None:
            raise InputError("An audit makes no splits. Leave out --validation_from_train, and choose with --split.")
        if self.model and self.prediction_column:
            raise InputError("--prediction_column belongs to --predictions. Leave it out when giving --model.")
        if self.save_groups and self.has_several_labels:
            raise InputError("--save_groups needs one class a row. Give a finding's spec to --shortcut instead.")
        if self.discover is False and self._shapes_search():
            raise InputError(
                "--save_groups, --cue_kinds and --ignore_columns need the search. Leave out --discover false."
            )
        sources = ("dataset", "data_dir", "train_file", "validation_file", "test_file")
        if self.predictions and (source := next((name for name in sources if getattr(self, name)), None)):
            raise InputError(f"The --predictions table must hold the labels and groups too. Leave out --{source}.")

    @property
    def gates(self) -> dict[str, float]:
        bars = {}
        for name, _, bar in (given.partition("=") for given in self.gate or []):
            if name not in (known := [FLIP_RATE, *MEASURES, *GAPS]):
                raise unknown("measure in --gate", name, known)
            if not re.fullmatch(r"0?\.\d+|[01](\.0*)?", bar):
                raise InputError(f"--gate takes a share from 0 to 1, as in {name}=0.1, not {bar!r}.")
            bars[name] = float(bar)
        return bars

    def needs_positive_label(self, n_classes: int) -> bool:
        return bool(self.gates.keys() - {FLIP_RATE} - (SAME_FOR_BOTH_CLASSES if n_classes == 2 else set()))

    def discovers(self, *, has_groups: bool) -> bool:
        return (not (has_groups or self.shortcut) or self._shapes_search()) if self.discover is None else self.discover

    def _shapes_search(self) -> bool:
        return bool(self.save_groups or self.cue_kinds or self.ignore_columns)
