"""The flags of `hf-margctrl sweep`."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

from hf_margctrl.errors import InputError
from hf_margctrl.methods import METHODS
from hf_margctrl.methods.choice import Choice, choose
from hf_margctrl.settings.data import DataSettings
from hf_margctrl.settings.flags import flag
from hf_margctrl.settings.training import TrainingSettings

RANDOM_TRIALS = 16
SWEPT = {name: method for name, method in METHODS.items() if not method.tunes_itself}


@dataclass(kw_only=True)
class SweepSettings(TrainingSettings, DataSettings):
    """Search"""

    loss: list[str] = flag(
        [name for name, method in METHODS.items() if method.loss_function],
        "the methods to tune, as in erm dfr+sd my_file.py:MyTrainer; 'all' is each that the data allows "
        "(default: the losses)",
    )
    search: Literal["random", "grid"] = flag("random", "draw --trials settings for each method, or try them all")
    trials: int | None = flag(None, f"each method's budget in a random search (default: {RANDOM_TRIALS})")
    space: list[str] = flag([], "the values to try, as name=1,2 or name=1e-5..1e-3; method:name=... for one method")
    seeds: list[int] = flag([0, 1, 2], "the search runs on the first, and its winners on the others (default: 0 1 2)")
    search_every_seed: bool = flag(False, "run each trial on all seeds, and choose by the mean validation score")
    select: list[Literal["worst-group", "label-balanced", "worst-class"]] | None = flag(
        None, "the validation scores that each pick a winner (default: label-balanced, and worst-group with groups)"
    )
    tune_threshold: bool = flag(False, "also score each winner at the threshold that its rule picks on validation")
    prune: bool = flag(False, "stop trials that fall behind the median of earlier ones")
    report_by: list[str] = flag([], "also find the best trial for each combination of these, such as learning_rate")
    storage: str | None = flag(None, "an Optuna database URL that workers share (default: a file in --output_dir)")
    output_dir: str = flag("runs/sweep", "where the study and its tables go")
    overwrite_output_dir: bool = flag(False, "replace a different sweep that --output_dir holds")

    when_stopped: ClassVar[str] = "Finished trials are kept: run the same command to continue."

    def __post_init__(self) -> None:
        if any(given.partition("=")[0] == "--hp" for given in self.training_flags):
            raise InputError("A sweep does not take --hp. Use --space, where a single value fixes a hyperparameter.")
        super().__post_init__()
        if self.has_several_labels:
            raise InputError("A sweep needs one class a row. Sweep one label's column, or use `train` and `compare`.")
        if self.trials is not None and self.trials < 1:
            raise InputError(f"--trials must be at least 1, not {self.trials}.")
        if self.trials is not None and self.search == "grid":
            raise InputError("--search grid tries every combination. Leave out --trials, or use --search random.")
        if len(set(self.seeds)) < len(self.seeds) or min(self.seeds) < 0:
            raise InputError(f"--seeds must be different numbers from 0 up, such as 0 1 2, not {self.seeds}.")
        self.choices  # noqa: B018 - refuses an unknown name

    @property
    def choices(self) -> list[Choice]:
        names = [name for given in self.loss for name in (SWEPT if given == "all" else [given])]
        if unswept := next((name for name in names if name in METHODS.keys() - SWEPT), None):
            raise InputError(f"{unswept} tunes itself, so a sweep cannot. Run `hf-margctrl train --loss {unswept}`.")
        choices = list(map(choice_named, names))
        if len({(choice.name, choice.method.spec) for choice in choices}) > len({choice.name for choice in choices}):
            raise InputError("Two methods in --loss have the same name. Rename one of their classes.")
        return list({choice.name: choice for choice in choices}.values())

    @staticmethod
    def epilog() -> str:
        lines = ["Methods, and the hyperparameters that are searched beside learning_rate and weight_decay:"]
        for method in SWEPT.values():
            searched = [name for name, entry in method.hyperparameters.items() if len(entry.metadata["search"]) > 1]
            lines.append(f"  {method.name:<15}{', '.join(searched) or '-'}")
        notes = [
            "In --space, slashes join the values of a per-class hyperparameter: sd:target_margin=0/2,1/2.5",
            "Other flags go to transformers.TrainingArguments, and are then not searched: --learning_rate, ...",
        ]
        return "\n".join([*lines, "", *notes])


def choice_named(name: str) -> Choice:
    """`dfr+sd` is `--method dfr --loss sd`."""
    method, _, loss = ("", "", name) if Path(name.rpartition(":")[0]).is_file() else name.rpartition("+")
    if method in METHODS and METHODS[method].loss_function:
        raise InputError(f"--loss {name}: name a method first and then its margin loss, as in dfr+sd.")
    return choose(loss, method or None)
