"""The flags that say what is trained and how. `train` and `sweep` share them."""

import importlib.util
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from hf_margctrl.errors import InputError, unknown
from hf_margctrl.settings.flags import flag

PLAN_FLAGS = ("balance", "augment", "optim", "lr_drops")


@dataclass(kw_only=True)
class TrainingSettings:
    """Model and training"""

    model: str | None = flag(None, "a transformers or timm model's Hub id, a folder, or a small network's name")
    model_revision: str | None = flag(None, "the model's branch, tag or commit on the Hub (default: main)")
    freeze_backbone: bool = flag(False, "run the backbone once, cache its features, and train the head alone")
    train_layers: int | None = flag(
        None, "train the head and this many top blocks; the others run once, and are cached"
    )
    fit_head: bool | None = flag(None, "fit the head before fine-tuning (default: for ERM, the margin losses and auto)")
    encode_apart: bool | None = flag(
        None, "a frozen sentence encoder reads each text of a pair alone (default: with --shortcut part:...)"
    )
    lora: bool = flag(False, "train LoRA adapters and the head")
    lora_rank: int = flag(16, "the rank of the adapters")
    image_size: int | None = flag(None, "the side of the input images (default: the model's own)")
    max_length: int | None = flag(
        None, "text is cut to this many tokens (default: 512), and sound to as many seconds (30)"
    )
    augment: bool | None = flag(None, "random crops and flips of images (default: when fine-tuning)")
    balance: Literal["none", "class", "group"] | None = flag(
        None, "draw each class or group equally often (default: the preset's)"
    )
    optim: str | None = flag(None, "adam (coupled decay), sgd_momentum, or any optimiser of TrainingArguments")
    lr_drops: list[float] | None = flag(None, "divide the learning rate by 10 at these shares of training; 1 is never")
    patience: int | None = flag(None, "stop after this many evaluations without a better validation score")
    speed: Literal["exact", "fast"] = flag(
        "exact",
        "fast takes about half of the time, with smaller, closer crops and fewer training images of common "
        "classes, or some of a text encoder's blocks, in which auto may miss a topic",
    )
    fast_path: bool = flag(True, "false turns off the image cache, batching by length, bf16 and compiling")
    training_flags: list[str] = field(default_factory=list)
    training_values: dict[str, Any] = field(default_factory=dict)  # the same, when given as keywords

    def __post_init__(self) -> None:
        passed_on = [*self.training_flags, *(f"--{name}" for name in self.training_values)]
        check_flag_names(passed_on, [entry.name for entry in fields(self) if "help" in entry.metadata])
        if self.freeze_backbone and self.lora:
            raise InputError("--freeze_backbone trains the head alone, and --lora trains adapters. Choose one.")
        if self.train_layers is not None and (self.freeze_backbone or self.lora):
            other = "--lora" if self.lora else "--freeze_backbone"
            raise InputError(f"--train_layers and {other} each say which weights are trained. Choose one.")
        if self.freeze_backbone and self.augment:
            raise InputError("--freeze_backbone sees each image once, so it cannot --augment. Use --lora instead.")
        if not all(0 < share <= 1 for share in self.lr_drops or []):
            raise InputError("--lr_drops takes shares of training, above 0 and at most 1, such as 0.5 0.75.")
        for name in ("lora_rank", "train_layers", "image_size", "max_length", "patience"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise InputError(f"--{name} must be at least 1, not {value}.")

    @property
    def mode(self) -> Literal["full", "frozen", "lora", "layers"]:
        return "frozen" if self.freeze_backbone else "lora" if self.lora else "layers" if self.train_layers else "full"

    @property
    def plan_flags(self) -> dict[str, Any]:
        """Those of these flags that override a preset."""
        return {name: value for name in PLAN_FLAGS if (value := getattr(self, name)) is not None}


def check_flag_names(flags: Sequence[str], own_names: Sequence[str]) -> None:
    """Catch a mistyped flag at once. Importing `TrainingArguments` to ask for its fields would take seconds."""
    given = [typed.partition("=")[0] for typed in flags if typed.startswith("--")]
    package = importlib.util.find_spec("transformers") if given else None
    source = Path(package.origin).with_name("training_args.py") if package and package.origin else None
    if source is None or not source.is_file():
        return  # which leaves the check to the parser of `TrainingArguments` itself
    names = re.findall(r"^    ([a-z]\w*): [^=\n]+ = ", source.read_text(encoding="utf-8"), re.MULTILINE)
    for typed in given if names else []:
        name = typed.removeprefix("--").replace("-", "_")
        if name not in names and name.removeprefix("no_") not in names:
            raise unknown("flag", typed, [f"--{name}" for name in [*own_names, *names]])
