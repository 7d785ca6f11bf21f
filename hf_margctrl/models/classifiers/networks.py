"""A transformers model as a `Classifier`."""

import copy
import json
import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hf_margctrl.compat import length_given_to
from hf_margctrl.data.modalities import MODALITIES
from hf_margctrl.data.modalities.preference import Preferences
from hf_margctrl.data.rows import rows_from, rows_of
from hf_margctrl.data.task import Task
from hf_margctrl.errors import InputError
from hf_margctrl.metrics.logits import per_class
from hf_margctrl.metrics.sides import SIDES
from hf_margctrl.models.answering import Answerer
from hf_margctrl.models.classifiers.base import Inputs, Outputs
from hf_margctrl.models.classifiers.labels import LabelMatch, match_labels
from hf_margctrl.models.given import copy_of_given, name_of
from hf_margctrl.models.heads import MAX_LENGTH, ONE_CLASS, THRESHOLDS, class_names_of, has_several_labels
from hf_margctrl.models.inference import best_device
from hf_margctrl.models.loading import load_model, load_processor
from hf_margctrl.models.networks import networks_of
from hf_margctrl.models.padding import fit_padding
from hf_margctrl.models.pretrained import kind_of, optional_file, pinned
from hf_margctrl.models.rewards import comparing
from hf_margctrl.results.stored import RESULTS_FILE


@dataclass(frozen=True)
class Network:
    model: Any
    processor: Any
    name: str = "the model"
    hub_id: str | None = None
    max_length: int | None = None  # None leaves the cut to the processor
    revision: str | None = None
    target_fpr: float | None = None  # for which its thresholds were chosen
    input_names: list[str] | None = None  # the columns that it was trained on
    trained_on_pairs: bool = False

    @classmethod
    def load(
        cls,
        model: Any,
        processor: Any = None,
        max_length: int | None = None,
        trust_remote_code: bool = False,
        revision: str | None = None,
    ) -> "Network":
        """From a Hub id or a folder, or as a copy of a model or a pipeline, so that the user's own is never changed."""
        if not isinstance(model, str | os.PathLike):
            network, processor = copy_of_given(model, processor, trust_remote_code)
            if network.base_model is network and not networks_of(network.config):
                raise InputError(f"{type(network).__name__} has no head. Give a trained classifier, or use `train`.")
            fit_padding(network.cpu(), processor)
            max_length = max_length or length_given_to(model) or getattr(network.config, MAX_LENGTH, None)
            return cls(network.to(best_device()), processor, name_of(network), None, max_length)
        folder = Path(model).expanduser()
        source = str(folder if folder.exists() else model)
        options: dict[str, Any] = {"revision": pinned(source, revision), "trust_remote_code": trust_remote_code}
        network = load_model(source, **options)
        processor = copy.deepcopy(processor) or load_processor(source, network, **options)
        fit_padding(network, processor)
        name, hub_id = (folder.resolve().name, None) if folder.exists() else (source, source)
        run = run_behind(source, options["revision"])
        max_length = max_length or _trained_length(network.config, run)
        data = run.get("dataset", {})
        trained = (
            run.get("settings", {}).get("target_fpr"),
            data.get("input_names"),
            data.get("kind") == Preferences.name,
        )
        return cls(network.to(best_device()), processor, name, hub_id, max_length, options["revision"], *trained)

    @property
    def kind(self) -> str:
        return Preferences.name if self.trained_on_pairs else kind_of(self.model.config)

    @property
    def is_multi_label(self) -> bool:
        return has_several_labels(self.model)

    @property
    def thresholds(self) -> dict[str, float]:
        return getattr(self.model.config, THRESHOLDS, None) or {}

    @property
    def most_tokens(self) -> int | None:
        return min(filter(None, (self.max_length, getattr(self.processor, "model_max_length", None))), default=None)

    def class_names(self, task: Task) -> list[str]:
        config = self.model.config
        if task.is_pairs and kind_of(config) == "text":
            if config.num_labels != 1:
                raise InputError(
                    f"The model {self.name!r} has {config.num_labels} classes, but answers are compared by one score. "
                    "Give a reward model or a reranker, or a function that judges two answers."
                )
            return list(SIDES)
        if kind_of(config) != task.kind:
            raise InputError(
                f"The model {self.name!r} takes {self.kind} input, but the dataset {task.name!r} holds {task.kind} "
                "input. Choose another --dataset or --model."
            )
        problem = getattr(config, "problem_type", None)
        if problem == "regression":
            raise InputError(
                f"The model {self.name!r} was made for regression, and does not pick one class. Turn its outputs into "
                "classes yourself, and audit those with --predictions."
            )
        if self.is_multi_label and not task.is_multi_label and task.is_labelled:
            raise InputError(
                f"The model {self.name!r} was made for multi label classification, and does not pick one class. Pass "
                "--multi_label, with each row's labels in one column or a column for each in --label_column."
            )
        if task.is_multi_label and (problem == ONE_CLASS or config.num_labels == 1):
            raise InputError(
                f"The model {self.name!r} picks one class, but the rows have several labels. Give one each."
            )
        return class_names_of(self.model) or []

    def match(self, task: Task, label_map: Sequence[str] | None) -> LabelMatch:
        return match_labels(self.class_names(task), task.label_names, label_map, has_class_ids=task.has_class_ids)

    def outputs(self, task: Task, split: str, with_features: bool = False) -> Outputs:
        model, rows = self.model, rows_of(task, split, self.processor, max_length=self.max_length)
        try:
            with torch.inference_mode(), self._reading(task):
                model(**rows.batch([0], next(model.parameters()).device))
        except (RuntimeError, ValueError, IndexError) as error:
            if isinstance(error, InputError):
                raise
            raise InputError(
                f"The model {self.name!r} cannot read these inputs ({str(error).splitlines()[0]}). Give it data of "
                "the shape that it was trained on."
            ) from error
        with self._reading(task):
            answerer = vars(self)["answerer"] = Answerer(model, rows)  # anew, since its owner may change the model
            logits, features = answerer.answers(rows, with_features)
        return Outputs(per_class(logits), features)

    def edited(self, task: Task, split: str, rows: np.ndarray, inputs: list[Inputs]) -> Outputs:
        edited = rows_from(task.modality, inputs, self.processor, self.max_length)
        with self._reading(task):
            answerer = vars(self)["answerer"] = vars(self).get("answerer") or Answerer(self.model, edited)
            return Outputs(per_class(answerer.answers(edited)[0]))

    def _reading(self, task: Task) -> AbstractContextManager[None]:
        return comparing(self.model) if task.is_pairs else nullcontext()


def run_behind(name: str, revision: str | None) -> dict[str, Any]:
    """The `results.json` beside a model that hf-margctrl trained, in a folder or on the Hub. Empty for any other."""
    with suppress(ValueError):
        run = json.loads(Path(path).read_bytes()) if (path := optional_file(name, RESULTS_FILE, revision)) else {}
        return run if isinstance(run, dict) and "format_version" in run else {}
    return {}


def _trained_length(config: Any, run: dict[str, Any]) -> int | None:
    """Without it, the model would not give the scores on its card. A run that stored none cut at the default."""
    if hasattr(config, MAX_LENGTH) or not run.get("dataset", {}).get("kind"):
        return getattr(config, MAX_LENGTH, None)
    return run["settings"].get("max_length") or MODALITIES[kind_of(config)].default_max_length
