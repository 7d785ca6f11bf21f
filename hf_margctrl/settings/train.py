"""The flags of `hf-margctrl train`."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from hf_margctrl.errors import InputError
from hf_margctrl.methods import METHODS
from hf_margctrl.methods.auto import parse_budget
from hf_margctrl.methods.choice import Choice, choose
from hf_margctrl.settings.data import DataSettings
from hf_margctrl.settings.flags import flag
from hf_margctrl.settings.training import TrainingSettings


@dataclass(kw_only=True)
class TrainSettings(TrainingSettings, DataSettings):
    """Method and output"""

    loss: str = flag("erm", "a loss or method from the list below")
    method: str | None = flag(None, "a method to combine with a margin loss, as in --method dfr --loss sd")
    hp: list[str] = flag([], "hyperparameters, as name=value; per class as name=1,2 or name=cat:1,dog:2")
    budget: str | None = flag(None, "for --loss auto: how many trials ERM and its rivals each get, or a time like 30m")
    select: Literal["worst-group", "label-balanced", "worst-class", "last"] | None = flag(
        None, "the validation score that picks the weights (default: worst-group with groups, else label-balanced)"
    )
    tune_threshold: bool = flag(False, "move the decision threshold to maximise the --select score on validation")
    adapter_only: bool = flag(False, "with --lora, save the adapter rather than the merged model")
    discover: bool | None = flag(None, "search for shortcuts in the end (default: only when there are no groups)")
    card_examples: bool = flag(False, "put a few of your rows in the model card, which --push_to_hub publishes")
    output_dir: str | None = flag(None, "where the run goes (default: a new folder in runs/)")
    overwrite_output_dir: bool = flag(False, "replace the run that --output_dir holds")

    when_stopped: ClassVar[str] = "Caches and checkpoints are kept: run the same command to continue."

    def __post_init__(self) -> None:
        super().__post_init__()
        self.hyperparameters  # noqa: B018 - refuses bad ones
        if self.choice.method.tunes_itself:
            self._refuse_what_it_chooses()
        elif self.budget:
            raise InputError("--budget belongs to --loss auto. To tune another method, use `hf-margctrl sweep`.")
        if self.adapter_only and not self.lora:
            raise InputError("--adapter_only saves a LoRA adapter. Add --lora, or leave it out.")

    @property
    def choice(self) -> Choice:
        return choose(self.loss, self.method)

    @property
    def hyperparameters(self) -> dict[str, Any]:
        return self.choice.parse(self.hp) | (parse_budget(self.budget) if self.budget else {})

    def _refuse_what_it_chooses(self) -> None:
        clashes = {
            "--select last": self.select == "last",
            "--balance group": self.balance == "group",
            "--tune_threshold": self.tune_threshold,
        }
        if clash := next((name for name, is_given in clashes.items() if is_given), None):
            raise InputError(f"--loss auto chooses for itself, so it cannot follow {clash}. Leave that out.")

    @staticmethod
    def epilog() -> str:
        lines = ["Losses and methods, with their --hp:"]
        for method in METHODS.values():
            lines.append(f"  {method.name:<15}{method.summary} (needs {method.needs})")
            lines += [f"{'':<19}{name}: {entry.metadata['help']}" for name, entry in method.hyperparameters.items()]
        lines += ["", "Other flags go to transformers.TrainingArguments: --learning_rate, --seed, --push_to_hub, ..."]
        return "\n".join(lines)
