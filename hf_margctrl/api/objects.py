"""Telling the objects that the functions take from the names that flags take."""

import os
import sys
from typing import TYPE_CHECKING, Any

from hf_margctrl.cues import Cue
from hf_margctrl.errors import InputError
from hf_margctrl.results.found import cues_of

if TYPE_CHECKING:
    from hf_margctrl.auditing.classifiers import Classifier


CLASSIFYING_TASKS = ("text-classification", "sentiment-analysis", "image-classification", "audio-classification")


def is_name(value: Any) -> bool:
    return value is None or isinstance(value, str | os.PathLike)


def name_for(value: Any) -> Any:
    """What stands for an argument among the settings."""
    return value if is_name(value) else type(value).__name__


def take_cues(flags: dict[str, Any]) -> tuple[list[Cue], list[Cue], bool]:
    """The shortcuts, the honest cues, and whether all were typed. `flags` keeps only those that were."""
    given = {name: flags[name] for name in ("shortcut", "not_shortcut")}
    for name, items in given.items():
        flags[name] = [one if isinstance(one, str) else "(an object)" for one in items] or None
    are_typed = all(isinstance(one, str) for items in given.values() for one in items)
    return cues_of(given["shortcut"]), cues_of(given["not_shortcut"]), are_typed


def is_network(model: Any) -> bool:
    """An object of transformers can only exist once that has been imported."""
    if is_name(model):
        return True
    if hasattr(model, "preprocess") and hasattr(model, "task"):  # a pipeline
        return not model.task or model.task in CLASSIFYING_TASKS
    return "transformers" in sys.modules and hasattr(model, "save_pretrained")


def classifier_of(
    model: Any, processor: Any, max_length: int | None, trust_remote_code: bool, revision: str | None = None
) -> "Classifier":
    if is_network(model):
        from hf_margctrl.auditing.networks import Network

        return Network.load(model, processor, max_length, trust_remote_code, revision)
    if processor is not None:
        raise InputError("processing_class belongs to a transformers model. Leave it out.")
    from hf_margctrl.auditing.functions import Function, ZeroShotPipeline

    if not isinstance(task := getattr(model, "task", None), str) or not hasattr(model, "preprocess"):
        return Function(model)
    if not (task.startswith("zero-shot") and task.endswith("classification")):
        raise InputError(f"A {task} pipeline is no classifier. Wrap it in a function that returns each row's class.")
    return ZeroShotPipeline(model)
