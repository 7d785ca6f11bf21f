"""What `train` and `repair` were asked for, checked as far as can be without torch."""

import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from hf_margctrl.api.objects import is_name, is_network, name_for, take_cues
from hf_margctrl.api.results import RepairResult, TrainResult, lasting_events_folder, model_in, scratch_unless
from hf_margctrl.auditing.data import data_of_task
from hf_margctrl.auditing.labels import check_map
from hf_margctrl.auditing.named import fitted_to
from hf_margctrl.auditing.thresholds import positive_label_of
from hf_margctrl.cues import Cue
from hf_margctrl.data.loading import load_task
from hf_margctrl.data.processes import is_main_process, n_processes
from hf_margctrl.data.seen import Seen
from hf_margctrl.data.task import Task
from hf_margctrl.errors import InputError, unknown
from hf_margctrl.metrics.cells import ANSWERS
from hf_margctrl.results.claims import claimed
from hf_margctrl.results.folder import NewFolderIn, refuse_finished
from hf_margctrl.settings.keywords import settings_from
from hf_margctrl.settings.repair import RepairSettings
from hf_margctrl.settings.train import TrainSettings

Made = TypeVar("Made", bound=TrainResult)


@dataclass(kw_only=True)
class Request:
    settings: TrainSettings | RepairSettings
    model: Any
    processor: Any
    data: Any
    task: Task
    seen: Seen | None  # by the model that it starts from
    output_dir: Path | NewFolderIn | None
    cues: list[Cue]
    honest: list[Cue]
    is_typed: bool  # everything was given by name, so a command can repeat it
    started: float
    events_folder: Path | None  # for trackers, where the run has no folder that lasts


def run_request(
    made: type[Made], model: Any, processor: Any, data: Any, output_dir: Any, flags: dict[str, Any]
) -> Made:
    started, (model, processor) = time.monotonic(), model_in(model, processor)
    cues, honest, are_typed = take_cues(flags)
    place = output_dir if output_dir is None or isinstance(output_dir, NewFolderIn) else Path(output_dir).expanduser()
    flags |= {
        "model": name_for(model),
        "dataset": name_for(data),
        "output_dir": place if isinstance(place, Path) else None,
    }
    settings = settings_from(RepairSettings, flags) if made is RepairResult else settings_from(TrainSettings, flags)
    with ExitStack() as held:
        held.enter_context(claimed(place if isinstance(place, Path) and is_main_process() else None))
        _refuse_early(settings, model, place)
        task = load_task(**settings.data_keywords(dataset=data), seen=(seen := Seen.of(model)))
        _check_class_names(settings, task)
        cues, honest = fitted_to(data_of_task(task), cues, honest, settings.concept_model)
        request = Request(
            settings=settings,
            model=model,
            processor=processor,
            data=data,
            task=task,
            seen=seen,
            output_dir=place,
            cues=cues,
            honest=honest,
            is_typed=are_typed and is_name(model) and is_name(data),
            started=started,
            events_folder=lasting_events_folder(settings.command) if place is None else None,
        )

        from hf_margctrl.api.training import run_training
        from hf_margctrl.hub.runs import push_run

        with scratch_unless(place) as where:
            folder, destination, classifier = run_training(request, where, held)
        if destination:  # before a scratch folder is given up, so that a failed upload leaves the model on disk
            push_run(folder, destination)
    return made(folder, is_scratch=place is None, classifier=classifier)


def _refuse_early(settings: TrainSettings | RepairSettings, model: Any, place: Path | NewFolderIn | None) -> None:
    if not is_network(model):
        raise InputError(
            f"Only a transformers model can be trained, not {name_for(model)}. Give one, its folder or its Hub id."
        )
    if isinstance(place, Path):
        refuse_finished(place, settings.overwrite_output_dir)
    if place is None and n_processes() > 1:
        raise InputError("Several processes need one folder to share. Give output_dir.")
    if getattr(settings, "adapter_only", False) and not is_name(model):
        raise InputError(
            "An adapter must name its base model. Give that by its Hub id or folder, or leave out adapter_only."
        )


def _check_class_names(settings: TrainSettings | RepairSettings, task: Task) -> None:
    check_map(getattr(settings, "label_map", None), task.label_names)
    if settings.positive_label or isinstance(settings, TrainSettings):  # a given model may have its own
        positive_label_of(settings, task.label_names, is_multi_label=task.is_multi_label)
    label_names = ANSWERS if task.is_multi_label else task.label_names
    for name, value in settings.hyperparameters.items():
        for label in value if isinstance(value, Mapping) else ():
            if label not in label_names:
                raise unknown(f"class in {name}:", label, label_names)
