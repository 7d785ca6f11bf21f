"""From the flags that say what is trained to a `Prepared` task and model."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import torch

from hf_margctrl.api.run.preparation import Prepared
from hf_margctrl.data.loading import load_task
from hf_margctrl.data.prepare.thinning import thin_common_classes
from hf_margctrl.data.task import Task
from hf_margctrl.errors import InputError
from hf_margctrl.models.building import Blueprint, EncodedApart, GivenClassifier, blueprint_for
from hf_margctrl.models.classifiers.networks import Network
from hf_margctrl.models.quicker import smaller_side, with_fewer_blocks, with_smaller_images
from hf_margctrl.report.terminal import tell_what_was_read

logger = logging.getLogger(__name__)


def prepare(
    settings: Any,
    device: torch.device,
    task: Task | None = None,
    model: str | None = None,
    repaired: Network | None = None,
) -> Prepared:
    """`settings` has the flags of data and training. A `task` or a `model` that is given stands in for theirs."""
    prepared = _prepared(settings, device, task or load_task(**settings.data_keywords()), model, repaired)
    tell_what_was_read(prepared.task.describe())
    return prepared


def _prepared(settings: Any, device: torch.device, task: Task, model: str | None, repaired: Network | None) -> Prepared:
    is_adapter = getattr(settings, "adapter_only", False)
    is_fast = settings.speed == "fast"
    if is_fast and task.modality.regime != "text" and task.modality.auto_class and _may_lose_rows(task, settings):
        thin_common_classes(task, settings.split_seed)
    if repaired:
        given = repaired.model.cpu()
        blueprint: Blueprint = GivenClassifier(
            repaired.name,
            given.config,
            repaired.processor,
            revision=repaired.revision,
            model=given,
            source=repaired.hub_id,
        )
    else:
        options = {name: getattr(settings, name) for name in ("image_size", "max_length", "trust_remote_code")}
        blueprint = blueprint_for(
            task, model or settings.model, **options, revision=settings.model_revision, keeps_architecture=is_adapter
        )
        blueprint = _apart_if_wanted(blueprint, task, settings)
    methods = [choice.method for choice in settings.choices]
    # The others rest on what a model gets wrong early on, or on rows that its head has not seen.
    suits_all = all(method.loss_function or method.tunes_itself for method in methods)
    prepared = partial(
        Prepared,
        task,
        device=device,
        mode=settings.mode,
        train_layers=settings.train_layers,
        lora_rank=settings.lora_rank,
        image_size=settings.image_size,
        max_length=repaired.max_length if repaired else settings.max_length,
        fast_path=settings.fast_path,
        keeps_head=repaired is not None,
        fits_head=suits_all if settings.fit_head is None else settings.fit_head,
        reads_raw_inputs=bool(settings.augment) or any(method.reads_raw_inputs for method in methods),
        keeps_architecture=is_adapter,
    )
    may_shrink = blueprint.pretrained and not repaired and not settings.image_size and task.kind in ("text", "image")
    if not is_fast:
        return prepared(blueprint, advice=" --speed fast would take a third to a half of that." * may_shrink)
    seeks_topics = any(method.tunes_itself for method in methods) and not getattr(settings, "shortcut", None)
    if may_shrink and (quicker := _quicker(prepared, blueprint, task, settings.train_layers or 0, seeks_topics)):
        return quicker
    logger.info("--speed fast leaves this model and the size of its inputs as they are.")
    return prepared(blueprint)


def _may_lose_rows(task: Task, settings: Any) -> bool:
    """Not where a shortcut is named, which may rest on a few marked rows."""
    return not (task.is_multi_label or getattr(settings, "shortcut", None) or getattr(settings, "not_shortcut", None))


def _apart_if_wanted(blueprint: Blueprint, task: Task, settings: Any) -> Blueprint:
    names_a_part = any(spec.startswith("part:") for spec in getattr(settings, "shortcut", None) or ())
    if not (names_a_part if settings.encode_apart is None else settings.encode_apart):
        return blueprint
    is_possible = (
        task.kind == "text" and len(task.input_names) == 2 and settings.freeze_backbone and settings.speed == "exact"
    )
    if apart := EncodedApart.of(blueprint) if is_possible else None:
        task.notes.append("The two texts are encoded apart, so the saved model needs hf_margctrl.pipeline.")
    elif settings.encode_apart:
        raise InputError(
            "--encode_apart needs pairs of texts, a sentence encoder, --freeze_backbone and the exact --speed."
        )
    return apart or blueprint


def _quicker(
    prepared: Callable[..., Prepared], blueprint: Blueprint, task: Task, n_trained: int, seeks_topics: bool
) -> Prepared | None:
    if task.kind == "text" and (shorter := with_fewer_blocks(blueprint, n_trained, seeks_topics)):
        logger.info(
            "--speed fast keeps %d of the model's %d blocks, in which a topic may be harder to find.",
            len(shorter.kept),
            blueprint.config.num_hidden_layers,
        )
        return prepared(shorter, is_shortened=True)
    if task.kind == "image" and (side := smaller_side(blueprint)):
        with suppress(InputError):  # the model takes one size only
            smaller = prepared(with_smaller_images(blueprint, task.modality, side), image_size=side)
            logger.info("--speed fast looks at the middle of each image, at %d pixels.", side)
            return smaller
    return None
