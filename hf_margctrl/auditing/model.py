"""Running a classifier over one split for an audit."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers.utils import cached_file

from hf_margctrl.auditing.confirm import classifier_for
from hf_margctrl.auditing.data import data_of_task
from hf_margctrl.auditing.labels import match_labels
from hf_margctrl.auditing.rows import AuditedRows, choose_split
from hf_margctrl.auditing.search import KINDS
from hf_margctrl.data.batches import Rows
from hf_margctrl.data.examples import examples_from
from hf_margctrl.data.loading import load_task
from hf_margctrl.data.rows import rows_of
from hf_margctrl.data.task import Task
from hf_margctrl.errors import InputError
from hf_margctrl.metrics.logits import per_class
from hf_margctrl.models.frozen import features_if_cached
from hf_margctrl.models.heads import class_names_of
from hf_margctrl.models.inference import best_device, head_reads_features, logits_from, predict_features, predict_logits
from hf_margctrl.models.loading import load_model, load_processor
from hf_margctrl.models.pretrained import kind_of
from hf_margctrl.results.stored import RESULTS_FILE, predictions_of
from hf_margctrl.settings.audit import AuditSettings

DESCRIBED = ("name", "hub_id", "kind", "notes", "warnings", "skipped_rows")


def predicted_rows(settings: AuditSettings) -> AuditedRows:
    task = load_task(**settings.data_keywords(), for_training=False)
    split = choose_split(task.splits, settings.split)
    if task.group_columns and task.attributes(split) is None:
        raise InputError(
            f"The {split} split has no {', '.join(task.group_columns)}. Choose another --split, or pass "
            "--group_columns none."
        )
    searched = None
    if settings.discovers(has_groups=bool(task.group_columns)):
        searched = data_of_task(task).ignoring(settings.ignore_columns)
    folder = Path(str(settings.model)).expanduser()
    name = str(folder if folder.exists() else settings.model)
    model = load_model(name, trust_remote_code=settings.trust_remote_code)
    _check_task(name, model.config, task)
    match = match_labels(class_names_of(model) or [], task.label_names, settings.label_map)
    processor = load_processor(name, model, trust_remote_code=settings.trust_remote_code)
    max_length = settings.max_length or (_trained_length(name) if task.kind == "text" else None)
    wants_slices = searched is not None and task.kind != "text" and "slice" in (settings.cue_kinds or KINDS)
    inputs = rows_of(task, split, processor, max_length=max_length)
    _check_inputs(name, model, inputs)
    features = _features(model.to(best_device()), inputs, even_uncached=wants_slices)
    logits = per_class(predict_logits(model, inputs) if features is None else logits_from(model, features))
    if broken := int((~np.isfinite(logits)).any(axis=1).sum()):
        raise InputError(f"The logits of {name!r} are not finite in {broken:,} rows. Check its weights and the inputs.")

    def features_of(wanted: str) -> np.ndarray | None:
        if wanted == split:
            return features
        return _features(model, rows_of(task, wanted, processor, max_length=max_length), even_uncached=True)

    rows = predictions_of(task, split, logits)
    rows.predictions, rows.logits = match.targets[logits.argmax(axis=1)], match.in_data_order(logits)
    return AuditedRows(
        split=split,
        rows=rows,
        match=match,
        model={"name": folder.resolve().name} if folder.exists() else {"name": name, "hub_id": name},
        dataset={key: getattr(task, key) for key in DESCRIBED},
        example_of=examples_from(task),
        searched=searched,
        features_of=features_of,
        classify=classifier_for(task, model, processor, max_length, match.targets),
    )


def _check_task(name: str, config: Any, task: Task) -> None:
    if kind_of(config) != task.kind:
        raise InputError(
            f"The model {name!r} takes {kind_of(config)} input, but the dataset {task.name!r} holds {task.kind} input. "
            "Choose another --dataset or --model."
        )
    problem = getattr(config, "problem_type", None)
    if problem == "regression" or (problem == "multi_label_classification" and config.num_labels > 1):
        raise InputError(
            f"The model {name!r} was made for {problem.replace('_', ' ')}, and does not pick one class. Turn its "
            "outputs into classes yourself, and audit those with --predictions."
        )


def _trained_length(name: str) -> int | None:
    """The --max_length of one of our own runs, without which an audit would not give the numbers on its card."""
    try:
        return int(json.loads(Path(cached_file(name, RESULTS_FILE)).read_bytes())["settings"]["max_length"])
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _check_inputs(name: str, model: Any, rows: Rows) -> None:
    try:
        with torch.inference_mode():
            model(**rows.batch([0]))
    except InputError:
        raise
    except (RuntimeError, ValueError, IndexError) as error:
        raise InputError(
            f"The model {name!r} cannot read these inputs ({str(error).splitlines()[0]}). Audit it on data of the "
            "shape that it was trained on."
        ) from error


def _features(model: Any, rows: Rows, *, even_uncached: bool) -> np.ndarray | None:
    """What enters the head, from which the logits follow. None where it cannot be had, or would save nothing."""
    if not head_reads_features(model, rows):
        return None
    cached = features_if_cached(model, rows)
    return predict_features(model, rows) if cached is None and even_uncached else cached
