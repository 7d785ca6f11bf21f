"""Telling the objects that the functions take from the names that flags take."""

import os
import sys
from typing import TYPE_CHECKING, Any

from hf_margctrl.errors import InputError
from hf_margctrl.models.classifiers.prompts import Prompt
from hf_margctrl.shortcuts.cues.base import Cue
from hf_margctrl.shortcuts.specs import cues_of

if TYPE_CHECKING:
    from hf_margctrl.models.classifiers.base import Classifier


CLASSIFYING_TASKS = ("text-classification", "sentiment-analysis", "image-classification", "audio-classification")


def is_name(value: Any) -> bool:
    return value is None or isinstance(value, str | os.PathLike)


def name_for(value: Any) -> Any:
    """What stands for an argument among the settings."""
    return value if is_name(value) else type(value).__name__


def take_cues(flags: dict[str, Any]) -> tuple[list[Cue] | None, list[Cue], bool]:
    """The shortcuts, the spared cues, and whether all were typed. `flags` keeps only those that were.

    The first is None where none was given, which an empty list is not.
    """
    named, spared = flags["shortcut"], flags["not_shortcut"] or []
    for name, items in (("shortcut", named or []), ("not_shortcut", spared)):
        flags[name] = [item if isinstance(item, str) else "(an object)" for item in items] or None
    are_typed = named != [] and all(isinstance(item, str) for item in (*(named or []), *spared))
    return None if named is None else cues_of(named), cues_of(spared), are_typed


def is_network(model: Any) -> bool:
    """An object of transformers can only exist once that has been imported."""
    if is_name(model):
        return True
    if hasattr(model, "preprocess") and hasattr(model, "task"):  # a pipeline
        return not model.task or model.task in CLASSIFYING_TASKS
    return "transformers" in sys.modules and hasattr(model, "save_pretrained")


def classifier_of(
    model: Any,
    processor: Any,
    max_length: int | None,
    trust_remote_code: bool,
    revision: str | None = None,
    prompt: Prompt | None = None,
) -> "Classifier":
    if prompt:
        if not is_name(model):
            raise InputError("--prompt goes with a generative model's Hub id or folder. Wrap an object in a function.")
        from hf_margctrl.models.classifiers.generative import Generative

        return Generative(os.fspath(model), prompt, max_length, trust_remote_code, revision)
    if is_network(model):
        from hf_margctrl.models.classifiers.networks import Network

        return Network.load(model, processor, max_length, trust_remote_code, revision)
    if processor is not None:
        raise InputError("processing_class belongs to a transformers model. Leave it out.")
    from hf_margctrl.models.classifiers.functions import Function, ZeroShotPipeline

    if not isinstance(task := getattr(model, "task", None), str) or not hasattr(model, "preprocess"):
        return Function(model)
    if not (task.startswith("zero-shot") and task.endswith("classification")):
        raise InputError(f"A {task} pipeline is no classifier. Wrap it in a function that returns each row's class.")
    return ZeroShotPipeline(model)
