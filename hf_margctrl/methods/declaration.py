"""What it takes to declare a method. The command line, the sweep and the cards all read these declarations."""

import dataclasses
import math
import operator
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar, dataclass_transform

from hf_margctrl.errors import InputError, unknown

# One number for all classes, one for each in order, or numbers by class name (the others keep the default).
PerClass = float | Sequence[float] | Mapping[str, float]

# What is being trained: a head on cached features, a pretrained image or text model, or a network from scratch.
Regime = Literal["head", "image", "text", "scratch"]

# A preset for methods that read features with hooks, which a compiled model would skip or recompile for.
UNCOMPILED = {"torch_compile": False}
RELATIONS = {"above": operator.gt, "at least": operator.ge, "at most": operator.le}


@dataclass(frozen=True)
class ByFrequency:
    """In search spaces: a per-class value for classes that are rare in training, and one for the rest."""

    common: float
    rare: float

    def resolve(self, class_sizes: Sequence[int]) -> list[float] | float:
        """Pairs of answers have one class, and so one value."""
        values = [self.rare if is_rare else self.common for is_rare in rare_classes(class_sizes)]
        return values if values[1:] else self.common


def rare_classes(class_sizes: Sequence[int]) -> list[bool]:
    return [size < 0.9 * sum(class_sizes) / len(class_sizes) for size in class_sizes]


def hyperparameter(
    default: Any,
    help: str,
    *,
    search: Sequence[Any] = (),
    above: float | None = None,
    at_least: float | None = None,
    at_most: float | None = None,
    choices: Sequence[str] = (),
) -> Any:
    """A field of a method's config, with the values that a sweep tries and the values that are allowed."""
    bounds = {"above": above, "at least": at_least, "at most": at_most}
    metadata = {"help": help, "search": tuple(search), "bounds": bounds, "choices": tuple(choices)}
    return field(default=default, metadata=metadata)


@dataclass(frozen=True, kw_only=True)
class MethodConfig:
    def __post_init__(self) -> None:
        for entry in dataclasses.fields(self):
            value = getattr(self, entry.name)
            if entry.metadata["choices"] and value not in entry.metadata["choices"]:
                raise unknown(entry.name, value, entry.metadata["choices"])
            items = (
                value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else [value]
            )
            for number in items:
                if isinstance(number, int | float):
                    _check_bounds(entry.name, number, entry.metadata["bounds"])


def _check_bounds(name: str, number: float, bounds: Mapping[str, float | None]) -> None:
    if not math.isfinite(number):
        raise InputError(f"The hyperparameter {name} must be a finite number, not {number}.")
    for relation, bound in bounds.items():
        if bound is not None and not RELATIONS[relation](number, bound):
            raise InputError(f"The hyperparameter {name} must be {relation} {bound}, not {number}.")


@dataclass(frozen=True, kw_only=True)
class Method:
    name: str
    title: str
    summary: str
    paper: str
    trainer: str  # "module:Class", imported only when it is used
    config: type[MethodConfig]
    needs: Literal["no groups", "validation groups", "training groups"] = "no groups"
    # A margin loss names its function of (margins, **config fields). Any other method is a procedure.
    loss_function: str | None = None
    # It runs its own search, so it takes no margin loss and has no place in a sweep.
    tunes_itself: bool = False
    # How it takes several labels a row: in one loss over them all, by a head for each label in turn, or not at all.
    several_labels: Literal["together", "in turn"] | None = None
    reads_raw_inputs: bool = False  # with a second network, beside the model
    # What the commands use in place of the general presets: config fields, `balance` and TrainingArguments.
    presets: Mapping[Regime, Mapping[str, Any]] = field(default_factory=dict)
    # A margin loss's preset for a pretrained model. It applies whole, or not at all.
    when_pretrained: Mapping[str, float] = field(default_factory=dict)
    # Of a user's own method: the declared one that it extends, its class, and a digest of its file.
    extends: "Method | None" = None
    given_class: Any = None
    code: str | None = None

    @property
    def spec(self) -> str:
        """What `--loss` takes for it."""
        return self.trainer if self.extends else self.name

    @property
    def takes_pairs(self) -> bool:
        """Of answers. The others set one class against another."""
        return bool((self.extends or self).several_labels == "together" or self.tunes_itself)

    @property
    def keywords(self) -> list[str]:
        """The hyperparameters that a user's class adds."""
        return [name for name in self.hyperparameters if self.extends and name not in self.extends.hyperparameters]

    @property
    def trainer_name(self) -> str:
        return self.trainer.partition(":")[2]

    def trainer_class(self) -> Any:
        return self.given_class or pkgutil.resolve_name(self.trainer)

    @property
    def hyperparameters(self) -> dict[str, dataclasses.Field]:
        return {entry.name: entry for entry in dataclasses.fields(self.config)}


Config = TypeVar("Config", bound=type[MethodConfig])
DECLARED: dict[str, list[Method]] = {}  # by the module of their configs


@dataclass_transform(frozen_default=True, kw_only_default=True)
def declare(
    name: str, summary: str, *, title: str = "", module: str = "", margin_loss: str = "", **details: Any
) -> Callable[[Config], Config]:
    """Make the class `XConfig` a dataclass, and the config of a `Method` with these `details`, titled X by default.

    Its trainer is `XTrainer` in `module`, by default the file of its name in `trainers.methods`. A `margin_loss` is a
    function of `losses.margin`, and has its trainer in `trainers.methods.margin`.
    """
    module = module or f"trainers.methods.{'margin' if margin_loss else name.replace('-', '_')}"
    details["loss_function"] = f"hf_margctrl.losses.margin:{margin_loss}" if margin_loss else None
    details.setdefault("several_labels", "together" if margin_loss else None)

    def register(config: Config) -> Config:
        if "__dataclass_fields__" not in vars(config):
            dataclass(frozen=True, kw_only=True)(config)
        stem = config.__name__.removesuffix("Config")
        trainer = f"hf_margctrl.{module}:{stem}Trainer"
        method = Method(name=name, title=title or stem, summary=summary, trainer=trainer, config=config, **details)
        DECLARED.setdefault(config.__module__, []).append(method)
        return config

    return register
