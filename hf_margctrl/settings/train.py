"""The flags of `hf-margctrl train`."""

from dataclasses import dataclass
from typing import Any, ClassVar

from hf_margctrl.errors import InputError
from hf_margctrl.methods import METHODS
from hf_margctrl.methods.choice import Choice, choose
from hf_margctrl.settings.flags import flag
from hf_margctrl.settings.run import RunSettings


@dataclass(kw_only=True)
class TrainSettings(RunSettings):
    """Method"""

    loss: str = flag(
        "", "a loss or method from the list below, or my_file.py:MyTrainer (default: erm, or with --shortcut auto)"
    )
    method: str | None = flag(None, "a method to combine with a margin loss, as in --method dfr --loss sd")
    hp: list[str] = flag([], "hyperparameters, as name=value; per class as name=1,2 or name=cat:1,dog:2")
    tune_threshold: bool = flag(False, "move the decision threshold to maximise the --select score on validation")
    adapter_only: bool = flag(False, "with --lora, save the adapter rather than the merged model")

    command: ClassVar[str] = "train"

    def __post_init__(self) -> None:
        self.loss = self.loss or ("auto" if (self.shortcut or self.counter_examples) and not self.method else "erm")
        super().__post_init__()
        if self.budget and not self.choice.method.tunes_itself:
            raise InputError("--budget belongs to --loss auto. To tune another method, use `hf-margctrl sweep`.")
        if self.counter_examples and not self.choice.method.tunes_itself:
            raise InputError("--counter_examples belongs to --loss auto. For another method, add them to the data.")
        if self.tune_threshold and self.sets_threshold:
            raise InputError("--tune_threshold chooses the threshold itself. Leave out --threshold and --target_fpr.")
        if self.adapter_only and self.has_several_labels and self.choice.method.several_labels == "in turn":
            raise InputError(f"On several labels, {self.choice.name} merges the adapter. Leave out --adapter_only.")
        if self.adapter_only and self.speed == "fast":
            raise InputError("--speed fast changes the base model, which an adapter lacks. Leave out --adapter_only.")
        if self.adapter_only and not self.lora:
            raise InputError("--adapter_only saves a LoRA adapter. Add --lora, or leave it out.")

    @property
    def choice(self) -> Choice:
        return choose(self.loss, self.method)

    @property
    def hyperparameters(self) -> dict[str, Any]:
        return self.choice.parse(self.hp) | super().hyperparameters

    @staticmethod
    def epilog() -> str:
        lines = ["Losses and methods, with their --hp:"]
        for method in METHODS.values():
            lines.append(f"  {method.name:<15}{method.summary} (needs {method.needs})")
            lines += [f"{'':<19}{name}: {entry.metadata['help']}" for name, entry in method.hyperparameters.items()]
        lines += ["", "Other flags go to transformers.TrainingArguments: --learning_rate, --seed, --push_to_hub, ..."]
        return "\n".join(lines)
