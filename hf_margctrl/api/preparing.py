"""From the flags that say what is trained to a `Prepared` task and model."""

import logging
from typing import Any

import torch

from hf_margctrl.auditing.networks import Network
from hf_margctrl.data.loading import load_task
from hf_margctrl.data.task import Task
from hf_margctrl.models.building import Blueprint, GivenClassifier, blueprint_for
from hf_margctrl.report.terminal import printable
from hf_margctrl.training.preparation import Prepared

logger = logging.getLogger(__name__)


def prepare(
    settings: Any,
    device: torch.device,
    task: Task | None = None,
    model: str | None = None,
    repaired: Network | None = None,
) -> Prepared:
    """`settings` has the flags of data and training. A `task` or a `model` that is given stands in for theirs."""
    task = task or load_task(**settings.data_keywords())
    for line in [*task.notes, *(f"Warning: {warning}" for warning in task.warnings)]:
        logger.info(printable(line))
    if repaired:
        given = repaired.model.cpu()
        blueprint: Blueprint = GivenClassifier(
            repaired.name, given.config, repaired.processor, model=given, source=repaired.hub_id
        )
    else:
        options = {name: getattr(settings, name) for name in ("image_size", "max_length", "trust_remote_code")}
        blueprint = blueprint_for(task, model or settings.model, **options)
    methods = [choice.method for choice in settings.choices]
    # The others rest on what a model gets wrong early on, or on rows that its head has not seen.
    suits_all = all(method.loss_function or method.tunes_itself for method in methods)
    return Prepared(
        task,
        blueprint,
        device,
        mode=settings.mode,
        train_layers=settings.train_layers,
        lora_rank=settings.lora_rank,
        image_size=settings.image_size,
        max_length=repaired.max_length if repaired else settings.max_length,
        fast_path=settings.fast_path,
        keeps_head=repaired is not None,
        fits_head=suits_all if settings.fit_head is None else settings.fit_head,
        reads_raw_inputs=bool(settings.augment) or any(method.reads_raw_inputs for method in methods),
        pools_by_mean=not getattr(settings, "adapter_only", False),  # an adapter cannot add a block to its base
    )
