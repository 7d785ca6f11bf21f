"""The flags that `train` and `repair` share."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from hf_margctrl.errors import InputError
from hf_margctrl.methods import METHODS
from hf_margctrl.methods.auto import parse_budget
from hf_margctrl.methods.choice import Choice, choose
from hf_margctrl.settings.data import DataSettings, ShortcutSettings
from hf_margctrl.settings.flags import flag
from hf_margctrl.settings.thresholds import ThresholdSettings
from hf_margctrl.settings.training import TrainingSettings


@dataclass(kw_only=True)
class RunSettings(ThresholdSettings, ShortcutSettings, TrainingSettings, DataSettings):
    """Selection and output"""

    counter_examples: str | None = flag(
        None, "a few labelled rows that the model gets wrong, or would, in the data's columns"
    )
    budget: str | None = flag(None, "for repair and --loss auto: how many rounds of trials, or a time like 30m")
    select: Literal["worst-group", "label-balanced", "worst-class", "last"] | None = flag(
        None, "the validation score that picks the weights (default: worst-group with groups, else label-balanced)"
    )
    discover: bool | None = flag(None, "search for shortcuts in the end (default: only without groups and --shortcut)")
    card_examples: bool = flag(False, "put a few of your rows in the model card, which --push_to_hub publishes")
    output_dir: str | None = flag(None, "where the run goes (default: a new folder in runs/)")
    overwrite_output_dir: bool = flag(False, "replace the run that --output_dir holds")

    when_stopped: ClassVar[str] = "Caches and checkpoints are kept: run the same command to continue."
    command: ClassVar[str]

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_thresholds()
        self.hyperparameters  # noqa: B018 - refuses bad ones
        if self.has_several_labels and not self.choice.method.several_labels:
            able = ", ".join(name for name, method in METHODS.items() if method.several_labels)
            raise InputError(f"{self.choice.method.title} needs one class a row. For several labels, use: {able}.")
        if self.counter_examples and self.has_several_labels:
            raise InputError("--counter_examples needs one class a row. Add them to the data instead.")
        clashes = {
            "--select last": self.select == "last",
            "--balance group": self.balance == "group",
            "--tune_threshold": getattr(self, "tune_threshold", False),
        }
        if self.choice.method.tunes_itself and (clash := next(filter(clashes.get, clashes), None)):
            who = "--loss auto" if self.command == "train" else self.command
            raise InputError(f"{who} chooses for itself, so it cannot follow {clash}. Leave that out.")

    @property
    def choice(self) -> Choice:
        return choose("auto")

    @property
    def choices(self) -> list[Choice]:
        return [self.choice]

    @property
    def hyperparameters(self) -> dict[str, Any]:
        return parse_budget(self.budget) if self.budget else {}
