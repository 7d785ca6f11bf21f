"""A transformers model as a `Classifier`."""

import copy
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers.utils import cached_file

from hf_margctrl.auditing.classifiers import Inputs
from hf_margctrl.data.rows import rows_from, rows_of
from hf_margctrl.data.task import Task
from hf_margctrl.errors import InputError
from hf_margctrl.metrics.logits import per_class
from hf_margctrl.models.frozen import features_if_cached
from hf_margctrl.models.given import copy_of_given, name_of
from hf_margctrl.models.heads import ONE_CLASS, THRESHOLDS, class_names_of, has_several_labels
from hf_margctrl.models.inference import best_device, head_reads_features, logits_from, predict_features, predict_logits
from hf_margctrl.models.loading import load_model, load_processor
from hf_margctrl.models.networks import networks_of
from hf_margctrl.models.padding import fit_padding
from hf_margctrl.models.pretrained import kind_of
from hf_margctrl.results.stored import RESULTS_FILE


@dataclass(frozen=True)
class Network:
    model: Any
    processor: Any
    name: str = "the model"
    hub_id: str | None = None
    max_length: int | None = None

    @classmethod
    def load(
        cls, model: Any, processor: Any = None, max_length: int | None = None, trust_remote_code: bool = False
    ) -> "Network":
        """From a Hub id or a folder, or as a copy of a model or a pipeline, so that the user's own is never changed."""
        if not isinstance(model, str | os.PathLike):
            network, processor = copy_of_given(model, processor, trust_remote_code)
            if network.base_model is network and not networks_of(network.config):
                raise InputError(f"{type(network).__name__} has no head. Give a trained classifier, or use `train`.")
            fit_padding(network.cpu(), processor)
            return cls(network.to(best_device()), processor, name_of(network), None, max_length)
        folder = Path(model).expanduser()
        source = str(folder if folder.exists() else model)
        network = load_model(source, trust_remote_code=trust_remote_code)
        processor = copy.deepcopy(processor) or load_processor(source, network, trust_remote_code=trust_remote_code)
        fit_padding(network, processor)
        name, hub_id = (folder.resolve().name, None) if folder.exists() else (source, source)
        return cls(network.to(best_device()), processor, name, hub_id, max_length or _trained_length(source))

    @property
    def kind(self) -> str:
        return kind_of(self.model.config)

    @property
    def is_multi_label(self) -> bool:
        return has_several_labels(self.model)

    @property
    def thresholds(self) -> dict[str, float]:
        return getattr(self.model.config, THRESHOLDS, None) or {}

    def class_names(self, task: Task) -> list[str]:
        config = self.model.config
        if self.kind != task.kind:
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

    def outputs(self, task: Task, split: str, with_features: bool = False) -> tuple[np.ndarray, np.ndarray | None]:
        model, rows, features = self.model, rows_of(task, split, self.processor, max_length=self.max_length), None
        try:
            with torch.inference_mode():
                model(**rows.batch([0], next(model.parameters()).device))
        except (RuntimeError, ValueError, IndexError) as error:
            if isinstance(error, InputError):
                raise
            raise InputError(
                f"The model {self.name!r} cannot read these inputs ({str(error).splitlines()[0]}). Give it data of "
                "the shape that it was trained on."
            ) from error
        if head_reads_features(model, rows):
            features = features_if_cached(model, rows)
            features = predict_features(model, rows) if features is None and with_features else features
        return per_class(predict_logits(model, rows) if features is None else logits_from(model, features)), features

    def edited_logits(self, task: Task, split: str, rows: np.ndarray, inputs: list[Inputs]) -> np.ndarray:
        return per_class(predict_logits(self.model, rows_from(task.modality, inputs, self.processor, self.max_length)))


def _trained_length(name: str) -> int | None:
    """The --max_length of one of our own runs, without which an audit would not give the numbers on its card."""
    try:
        return int(json.loads(Path(cached_file(name, RESULTS_FILE)).read_bytes())["settings"]["max_length"])
    except (OSError, ValueError, KeyError, TypeError):
        return None
