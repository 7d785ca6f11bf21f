"""What a sweep tries: each method's search space, and the trials that are drawn from it."""

import dataclasses
import logging
import math
import zlib
from collections.abc import Iterator, Mapping
from itertools import chain, islice, product
from typing import Any, TypeAlias

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from transformers import TrainingArguments

from hf_margctrl.api.run.arguments import given_arguments
from hf_margctrl.api.run.preparation import Prepared
from hf_margctrl.api.run.presets import preset_for
from hf_margctrl.errors import InputError, unknown
from hf_margctrl.methods import METHODS
from hf_margctrl.methods.choice import Choice
from hf_margctrl.methods.declaration import ByFrequency
from hf_margctrl.settings.sweep import RANDOM_TRIALS, SweepSettings, choice_named

logger = logging.getLogger(__name__)

# Flags of our own that may differ between trials. The others decide the data or the model, which all trials share.
SEARCHABLE_FLAGS: dict[str, Mapping[str, Any] | None] = {
    "balance": {name: name for name in ("none", "class", "group")},
    "augment": {"true": True, "false": False},
    "optim": None,
}
# The grid is that of Puli et al. 2023, moved to the preset's learning rate.
GRID_LEARNING_RATE_FACTORS, GRID_WEIGHT_DECAYS = (1.0, 0.1), (1e-4, 1e-3, 1e-2, 1e-1)
LEARNING_RATE_FACTORS, WEIGHT_DECAYS = (0.1, 3.0), (1e-4, 0.1)
# The presets of heads differ a hundredfold in weight decay between methods, so that range follows the preset too.
HEAD_LEARNING_RATE_FACTORS, HEAD_DECAY_FACTOR, MOST_HEAD_DECAY = (0.3, 3.0), 10.0, 1.0
MOST_DRAWS_PER_TRIAL = 50

Axis: TypeAlias = list[Any] | BaseDistribution  # the values to try, or a range
Space = dict[str, Axis]


def given_spaces(settings: SweepSettings) -> dict[str, Space]:
    """What `--space` says for each method. An entry for one method overrides one for all."""
    choices = {choice.name: choice for choice in settings.choices}
    spaces: dict[str, Space] = {name: {} for name in choices}
    for entry in sorted(settings.space, key=lambda entry: ":" in entry.partition("=")[0]):
        target, equals, text = entry.partition("=")
        method, _, name = target.rpartition(":")
        if not (equals and text):
            raise InputError(f"--space {entry}: write name=1,2 for values to try, or name=1e-5..1e-3 for a range.")
        # A config file may describe more methods than --loss has chosen.
        addressed = (
            [choices.get(method) or choice_named(method)]
            if method
            else [*choices.values(), *map(choice_named, METHODS)]
        )
        known = {choice.name: _searchable_names(choice) for choice in addressed}
        if not any(name in names for names in known.values()):
            raise unknown("setting in --space:", name, dict.fromkeys(chain(*known.values())))
        owners = [choice for choice in choices.values() if name in known.get(choice.name, [])]
        if not owners:
            logger.info("--space %s applies to no method in --loss.", target)
        for choice in owners:
            spaces[choice.name][name] = _read_axis(settings, choice, name, text)
    return spaces


def _searchable_names(choice: Choice) -> list[str]:
    arguments = [field.name for field in dataclasses.fields(TrainingArguments) if field.init]
    return [*choice.hyperparameters, *SEARCHABLE_FLAGS, *(name for name in arguments if name != "output_dir")]


def _read_axis(settings: SweepSettings, choice: Choice, name: str, text: str) -> Axis:
    low, dots, high = text.partition("..")
    texts = [low, high] if dots else list(dict.fromkeys(text.split(",")))
    values = [_read_value(choice, name, item.strip()) for item in texts]
    if any(isinstance(value, float) and not math.isfinite(value) for value in values):
        raise InputError(f"--space {name}={text}: the values must be finite numbers.")
    if not dots:
        return values
    if not all(type(value) in (int, float) for value in values) or values[0] >= values[1]:
        raise InputError(f"--space {name}={text}: a range takes two numbers, the smaller first, as in 1e-5..1e-3.")
    if settings.search == "grid":
        raise InputError(f"--space {name}={text}: a grid needs listed values, as in {name}={low},{high}.")
    return _range(*values)


def _range(low: float, high: float) -> Axis:
    """Drawn on a logarithmic scale, unless it reaches down to zero."""
    return (IntDistribution if isinstance(low, int) else FloatDistribution)(low, high, log=low > 0)


def _read_value(choice: Choice, name: str, text: str) -> Any:
    if name in choice.hyperparameters:
        return choice.parse([f"{name}={text.replace('/', ',')}"])[name]
    if name not in SEARCHABLE_FLAGS:
        given = given_arguments([f"--{name}={text}"])
        if name not in given:
            raise InputError(f"--space {name}: every trial ends on its best weights. Leave it out.")
        return given[name]
    allowed = SEARCHABLE_FLAGS[name]
    if allowed is not None and text.lower() not in allowed:
        raise unknown(f"value of {name}:", text, allowed)
    return allowed[text.lower()] if allowed else text


def trial_parameters(
    settings: SweepSettings, prepared: Prepared, choice: Choice, given_space: Space, fixed: Mapping[str, Any]
) -> list[dict[str, Any]]:
    """One method's trials.

    `given_space` is from `--space`, and `fixed` are the training arguments that were given as flags.

    They depend on no result, so every worker finds the same ones, and a larger budget only adds to them.
    """
    defaults = _defaults(prepared, choice)
    declared = _declared_space(prepared, choice, defaults, settings.search == "grid")
    space = {name: axis for name, axis in declared.items() if name not in fixed} | given_space
    budget = settings.trials or RANDOM_TRIALS
    lists = {name: axis for name, axis in space.items() if isinstance(axis, list)}
    if len(lists) == len(space) and (settings.search == "grid" or math.prod(map(len, lists.values())) <= budget):
        candidates = [dict(zip(lists, values, strict=True)) for values in product(*lists.values())]
    else:
        candidates = list(islice(_draws(space), MOST_DRAWS_PER_TRIAL * budget if len(lists) == len(space) else budget))
        # The first trial is what `train` does unasked, so that a small budget cannot lose to the defaults.
        candidates[0] |= {name: defaults[name] for name in space if name not in given_space}
        if preset_for(prepared, choice, given_space) != preset_for(prepared, choice, choice.hyperparameters):
            # Naming one of the loss's hyperparameters would turn its preset off.
            candidates[0] = {name: value for name, value in candidates[0].items() if name not in choice.hyperparameters}
    resolved = [
        {name: v.resolve(prepared.class_sizes) if isinstance(v, ByFrequency) else v for name, v in candidate.items()}
        for candidate in candidates
    ]
    distinct = list({str(candidate): candidate for candidate in resolved}.values())
    return distinct if settings.search == "grid" else distinct[:budget]


def _defaults(prepared: Prepared, choice: Choice) -> dict[str, Any]:
    stock = {name: getattr(TrainingArguments, name) for name in ("learning_rate", "weight_decay")}
    declared = {name: field.default for name, field in choice.hyperparameters.items()}
    return stock | declared | preset_for(prepared, choice)


def _declared_space(prepared: Prepared, choice: Choice, defaults: Mapping[str, Any], is_grid: bool) -> Space:
    rate, decay = defaults["learning_rate"], defaults["weight_decay"]
    rates, decays = _range(*(rate * factor for factor in LEARNING_RATE_FACTORS)), _range(*WEIGHT_DECAYS)
    if is_grid:
        rates, decays = [_rounded(rate * factor) for factor in GRID_LEARNING_RATE_FACTORS], list(GRID_WEIGHT_DECAYS)
    elif prepared.regime == "head" and 0 < decay <= MOST_HEAD_DECAY:
        rates = _range(*(rate * factor for factor in HEAD_LEARNING_RATE_FACTORS))
        highest = min(max(decay * HEAD_DECAY_FACTOR, *WEIGHT_DECAYS), MOST_HEAD_DECAY)
        decays = _range(decay / HEAD_DECAY_FACTOR, highest)
    space: Space = {"learning_rate": rates, "weight_decay": decays}
    fields = choice.hyperparameters
    return space | {name: list(values) for name, field in fields.items() if (values := field.metadata["search"])}


def _draws(space: Space) -> Iterator[dict[str, Any]]:
    """Each name has a seed of its own: all methods meet the same learning rates, and a new name changes no other."""
    study, trial = optuna.create_study(), optuna.trial.create_trial(value=0.0)  # a random sampler reads neither
    samplers = {name: optuna.samplers.RandomSampler(seed=zlib.crc32(name.encode())) for name in space}
    while True:
        drawn = {}
        for name, axis in space.items():
            distribution = CategoricalDistribution(range(len(axis))) if isinstance(axis, list) else axis
            value = samplers[name].sample_independent(study, trial, name, distribution)
            drawn[name] = axis[value] if isinstance(axis, list) else _rounded(value)
        yield drawn


def _rounded(number: float) -> float:
    """Short enough to type."""
    return number if isinstance(number, int) else float(f"{number:.3g}")
