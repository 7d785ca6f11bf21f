"""What `train` and `repair` were asked for, checked as far as can be without torch."""

import time
from collections.abc import Mapping
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

from hf_margctrl.api.objects import classifier_of, is_name, is_network, name_for, take_cues
from hf_margctrl.api.results import RepairResult, TrainResult, lasting_events_folder, model_in, scratch_unless
from hf_margctrl.api.run.request import Request
from hf_margctrl.api.tasks import counter_examples_for, task_for
from hf_margctrl.api.thresholds import positive_label_of
from hf_margctrl.data.loading import load_task
from hf_margctrl.data.processes import is_main_process, n_processes
from hf_margctrl.data.seen import Seen
from hf_margctrl.data.task import Task
from hf_margctrl.errors import InputError, unknown
from hf_margctrl.metrics.cells import ANSWERS
from hf_margctrl.metrics.sides import NEITHER, SIDES
from hf_margctrl.models.classifiers.labels import check_map
from hf_margctrl.results.claims import claimed
from hf_margctrl.results.folder import NewFolderIn, refuse_finished
from hf_margctrl.settings.keywords import settings_from
from hf_margctrl.settings.repair import RepairSettings
from hf_margctrl.settings.train import TrainSettings
from hf_margctrl.shortcuts.advisers import Advisers
from hf_margctrl.shortcuts.cues.base import Cue
from hf_margctrl.shortcuts.cues.marks import MarksCue
from hf_margctrl.shortcuts.sample import Sample, joined_samples, sample_of
from hf_margctrl.shortcuts.sentences import BUILT_IN_ROWS
from hf_margctrl.shortcuts.specs import fitted_to, refuse_constant

Made = TypeVar("Made", bound=TrainResult)


def run_request(
    made: type[Made], model: Any, processor: Any, data: Any, output_dir: Any, flags: dict[str, Any]
) -> Made:
    started, (model, processor) = time.monotonic(), model_in(model, processor)
    named, spared, are_typed = take_cues(flags)
    counter_examples = flags.get("counter_examples")
    place = output_dir if output_dir is None or isinstance(output_dir, NewFolderIn) else Path(output_dir).expanduser()
    flags |= {
        "model": name_for(model),
        "dataset": name_for(data),
        "counter_examples": name_for(counter_examples),
        "output_dir": place if isinstance(place, Path) else None,
    }
    settings = settings_from(RepairSettings, flags) if made is RepairResult else settings_from(TrainSettings, flags)
    with ExitStack() as held:
        held.enter_context(claimed(place if isinstance(place, Path) and is_main_process() else None))
        _refuse_early(settings, model, place)
        load = cache(
            partial(
                classifier_of,
                model,
                processor,
                settings.max_length,
                settings.trust_remote_code,
                settings.model_revision,
            )
        )
        seen, advisers = Seen.of(model), Advisers.of(settings)
        if made is RepairResult:
            task = task_for(load, data, settings, seen=seen)
        else:
            task = load_task(**settings.data_keywords(dataset=data), seen=seen)
        added = None if counter_examples is None else counter_examples_for(task, counter_examples, settings)
        if task.is_pairs:
            settings.refuse_thresholds_for_pairs()
        if task.is_labelled:
            _check_class_names(settings, task)
        fitted, spared = _fitted_cues(task, named or [], spared, advisers) if named or spared else ([], [])
        request = Request(
            settings=settings,
            model=model,
            processor=processor,
            data=data,
            task=task,
            seen=seen,
            output_dir=place,
            named=None if named is None else fitted,
            spared=spared,
            added=added,
            advisers=advisers,
            classifier=load,
            is_typed=are_typed and all(map(is_name, (model, data, counter_examples))),
            started=started,
            events_folder=lasting_events_folder(settings.command) if place is None else None,
        )

        from hf_margctrl.api.training import run_training
        from hf_margctrl.report.hub.runs import push_run

        with scratch_unless(place) as where:
            folder, destination, classifier = run_training(request, where, held)
        if destination:  # before a scratch folder is given up, so that a failed upload leaves the model on disk
            push_run(folder, destination)
    return made(folder, is_scratch=place is None, classifier=classifier)


def _fitted_cues(task: Task, named: list[Cue], spared: list[Cue], advisers: Advisers) -> tuple[list[Cue], list[Cue]]:
    """Their bins and templates come from the rows that are trained on. Only marks may be of any row."""
    samples = {name: sample_of(task, name, advisers) for name in task.splits}
    whole = joined_samples(list(samples.values()))
    marks = [cue.fitted(whole) for cue in (*named, *spared) if isinstance(cue, MarksCue)]
    fitted = fitted_to(
        samples.get("train", whole), *([cue for cue in given if cue not in marks] for given in (named, spared))
    )
    named, spared = (
        [*found, *(cue for cue in given if cue in marks)] for found, given in zip(fitted, (named, spared), strict=True)
    )
    refuse_constant(whole, [cue for cue in named if task.name != BUILT_IN_ROWS])
    for cue in named:
        if obstacle := cue.obstacle(whole) if cue.kind == "family" else None:
            raise InputError(
                f"The shortcut ({cue.name}) cannot apply: {obstacle}. List your own, as in family:words.txt."
            )
        if whole.is_pairs and (obstacle := cue.obstacle(whole) or _lack_of_sides(cue, whole)):
            raise InputError(f"The shortcut ({cue.name}) cannot be trained out of a reward model: {obstacle}.")
        if cue.kind == "background" and not cue.can_be_moved(whole):
            raise InputError(
                "The background cannot be swapped without a model that finds subjects. Give --subject_model."
            )
        if not (task.is_labelled or cue.can_be_moved(whole)):
            raise InputError(
                f"The shortcut ({cue.name}) cannot be edited out, so its repair needs labels. Give --label_column."
            )
    return named, spared


def _lack_of_sides(cue: Cue, pairs: Sample) -> str | None:
    if (values := cue.values(pairs)) is None or not set(values) <= {*SIDES, NEITHER}:
        return f"each pair must say which answer has it ({', '.join(SIDES)} or {NEITHER}). Others go in --group_columns"
    if not (cue.can_be_moved(pairs) or set(SIDES) <= set(values)):
        return "no pair goes against it. Add some that do, with --counter_examples in place of --shortcut"
    return None


def _refuse_early(settings: TrainSettings | RepairSettings, model: Any, place: Path | NewFolderIn | None) -> None:
    if not is_network(model):
        raise InputError(
            f"Only a transformers model can be trained, not {name_for(model)}. Give one, its folder or its Hub id. "
            "For a judge, `audit(...).in_both_orders()` gives one that favours no position."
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
