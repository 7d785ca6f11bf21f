"""A trial is one setting of one method. A run is a trial on one seed, and leaves a record."""

import dataclasses
import json
import shlex
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NotRequired, TypedDict

import xxhash

from hf_margctrl.api.record import essential
from hf_margctrl.api.run.plan import RunPlan
from hf_margctrl.settings.data import DataSettings
from hf_margctrl.settings.flags import as_flags, assignments, changed_flags
from hf_margctrl.settings.sweep import SweepSettings
from hf_margctrl.settings.training import TrainingSettings

# The fast path sets these by the hardware, which workers of one study need not share.
HARDWARE_ARGUMENTS = ("accelerator_config", "bf16", "torch_compile", "torch_compile_mode")


class Outcome(TypedDict):
    """How a run did under one selection rule."""

    state: Literal["complete", "pruned", "failed"]
    validation: NotRequired[float]
    step: NotRequired[int]
    curve: NotRequired[list[float]]  # the best validation score so far, at each evaluation
    reported: NotRequired[dict[str, Any]]  # scores on the test split, which no selection reads
    error: NotRequired[str]


class Record(TypedDict):
    seconds: float
    batched: bool
    rules: dict[str, Outcome]


@dataclass(frozen=True, eq=False)
class Trial:
    number: int  # among those of its method
    parameters: dict[str, Any]  # what was searched
    given: dict[str, Any]  # that, and the training arguments that were given as flags
    plan: RunPlan

    @property
    def method(self) -> str:
        return self.plan.choice.name

    def command(self, settings: SweepSettings, rule: str, seed: int) -> str:
        """The `train` command that gives this trial's model."""
        choice = self.plan.choice
        flags: dict[str, Any] = {"loss": choice.method.spec}
        if "+" in choice.name:
            flags = {"method": choice.method.spec, "loss": choice.loss.name}
        flags |= shared_flags(settings) | essential(self.given)
        typed = assignments({name: flags.pop(name) for name in choice.hyperparameters if name in flags})
        flags |= ({"hp": typed} if typed else {}) | {"select": rule, "seed": seed}
        return shlex.join(["hf-margctrl", "train", *as_flags(flags)])


@dataclass(frozen=True, eq=False)
class Run:
    trial: Trial
    seed: int
    prunable: bool = False

    @property
    def plan(self) -> RunPlan:
        return dataclasses.replace(self.trial.plan, arguments=self.trial.plan.arguments | {"seed": self.seed})

    @cached_property
    def key(self) -> str:
        """Names what is trained, not where it stands in a search, so that a changed search reuses finished runs."""
        plan = self.plan
        arguments = {
            name: value
            for name, value in essential(plan.arguments).items()
            if name in self.trial.given or name not in HARDWARE_ARGUMENTS
        }
        configs = [dataclasses.asdict(config) for config in plan.choice.configs(plan.hyperparameters).values()]
        code = filter(None, [plan.choice.method.code])  # so that an edited method is trained again
        return digest([plan.choice.name, configs, arguments, plan.balance, plan.augment, self.prunable, *code])


def shared_flags(settings: SweepSettings) -> dict[str, Any]:
    """The flags of data and model that `train` has too, where they are not at their defaults."""
    return changed_flags(settings, DataSettings, TrainingSettings)


def digest(content: Any) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(content, sort_keys=True, default=str).encode())
