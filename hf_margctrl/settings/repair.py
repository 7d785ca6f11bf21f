"""The flags of `hf-margctrl repair`."""

from dataclasses import dataclass
from typing import ClassVar

from hf_margctrl.errors import InputError
from hf_margctrl.settings.flags import flag
from hf_margctrl.settings.run import RunSettings


@dataclass(kw_only=True)
class RepairSettings(RunSettings):
    """The classifier"""

    model: str | None = flag(None, "the classifier or adapter to repair: a Hub id or a folder")
    label_map: list[str] | None = flag(None, "the data's class for each of the model's, as in LABEL_0=negative")

    command: ClassVar[str] = "repair"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.model:
            raise InputError("Name the classifier to repair with --model. To make a new one, use `hf-margctrl train`.")
        if self.image_size:
            raise InputError("A repaired model keeps the size of its images. Leave out --image_size.")

    @staticmethod
    def epilog() -> str:
        return "Other flags go to transformers.TrainingArguments: --learning_rate, --seed, --push_to_hub, ..."
