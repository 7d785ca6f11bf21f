"""The course of `train` and `repair`: prepare, train, select, calibrate, score, store."""

import json
import logging
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from accelerate.utils import gather_object

from hf_margctrl.api.grouping import add_groups
from hf_margctrl.api.objects import is_name
from hf_margctrl.api.preparing import prepare
from hf_margctrl.api.record import chosen_flags, command_line, data_digest, resolved_settings
from hf_margctrl.api.run.arguments import given_arguments, hardware_for, join_processes
from hf_margctrl.api.run.conclusion import conclude
from hf_margctrl.api.run.cured_rows import trains_on_cured_rows
from hf_margctrl.api.run.each_label import fit_each_label
from hf_margctrl.api.run.fitting import fit
from hf_margctrl.api.run.materials import samples_of
from hf_margctrl.api.run.options import RunOptions
from hf_margctrl.api.run.plan import plan_run
from hf_margctrl.api.run.preparation import Prepared
from hf_margctrl.api.run.presets import preset_for
from hf_margctrl.api.run.request import Request
from hf_margctrl.api.scoring import saved_positive, saved_thresholds
from hf_margctrl.api.tasks import labelled_by
from hf_margctrl.api.thresholds import positive_label_of
from hf_margctrl.data.loading import load_task
from hf_margctrl.data.seen import Seen
from hf_margctrl.errors import InputError
from hf_margctrl.hardware import running_on
from hf_margctrl.models.adapters import base_of, is_adapter
from hf_margctrl.models.classifiers.labels import LabelMatch
from hf_margctrl.models.classifiers.networks import Network
from hf_margctrl.models.given import saved_copy
from hf_margctrl.models.heads import SEVERAL_LABELS, find_head
from hf_margctrl.report.hub.upload import Destination, require_token, try_repository
from hf_margctrl.results.folder import NewFolderIn, RunFolder
from hf_margctrl.results.wording import printable
from hf_margctrl.settings.repair import RepairSettings
from hf_margctrl.settings.thresholds import ThresholdSettings
from hf_margctrl.shortcuts.sample import Sample, sample_of
from hf_margctrl.trainers.auto.materials import COUNTER_EXAMPLES
from hf_margctrl.trainers.support.checkpoints import last_whole_checkpoint
from hf_margctrl.trainers.support.pushing import destination_of
from hf_margctrl.trainers.support.trackers import Trackers, send_to_trackers

logger = logging.getLogger(__name__)


def run_training(
    request: Request, place: Path | NewFolderIn, held: ExitStack
) -> tuple[Path, Destination | None, Network | None]:
    """The run's folder, where it is to be pushed, and in the main process its model.

    `held` keeps what lasts until the run is pushed, such as the claim on a new folder.
    """
    backbone = request.model and str(request.model) if is_name(request.model) else None
    if not is_name(request.model) and not isinstance(request.settings, RepairSettings):
        backbone = held.enter_context(saved_copy(request.model, request.processor))
    given = given_arguments(request.settings.training_flags, request.settings.training_values)
    with running_on(hardware_for(request.settings, given)):
        return _run(request, backbone, given, place, held)


def _run(
    request: Request, backbone: str | None, given: dict[str, Any], place: Path | NewFolderIn, held: ExitStack
) -> tuple[Path, Destination | None, Network | None]:
    settings = request.settings
    searches_itself = settings.choice.method.tunes_itself
    processes = join_processes(given)
    pushes = given.get("push_to_hub") and processes.is_main_process
    if pushes:
        require_token(given.get("hub_token"))
    if given.get("push_to_hub") and not isinstance(request.output_dir, Path) and not given.get("hub_model_id"):
        raise InputError("Without --output_dir, --push_to_hub needs the repository's name. Give --hub_model_id.")
    repaired, match = _given_classifier(request) if isinstance(settings, RepairSettings) else (None, None)
    task = request.task
    if not searches_itself:
        named, cures = request.named or (), trains_on_cured_rows(settings.choice)
        grouping = [cue for cue in named if not (cures and cue.is_lossy)]
        add_groups(task, grouping, _samples(request, repaired), are_needed=True)
    prepared = prepare(settings, processes.device, task, backbone, repaired)
    if replaces_head := prepared.blueprint.had_head and not repaired:
        logger.warning(
            "%s is a classifier, whose head and classes `train` replaces. To keep them, use `repair`.",
            printable(prepared.describe()["model"]["name"]),
        )
    preset = preset_for(prepared, settings.choice, settings.hyperparameters)
    identity = _identity(request, prepared, given, processes.num_processes) | {"preset": preset}
    folder = _choose_folder(request, place, identity, held if processes.is_main_process else None)
    plan = plan_run(
        prepared, settings.choice, settings.plan_flags | given | settings.hyperparameters, settings.select, preset
    )
    tune_threshold, adapter_only = (getattr(settings, name, False) for name in ("tune_threshold", "adapter_only"))
    if tune_threshold and find_head(prepared.example_model).bias is None:
        raise InputError("--tune_threshold needs a head with a bias, and this model's has none. Leave it out.")
    saves_adapter = adapter_only or is_adapter(prepared.example_model)
    base = base_of(prepared.example_model) or prepared.blueprint.name if saves_adapter else None
    if base and Path(base).resolve() == folder.path.resolve():
        raise InputError(f"An adapter cannot replace its own base model, {base}. Choose another --output_dir.")
    destination = destination_of(given | {"output_dir": folder.path}) if pushes else None
    destination = destination and (try_repository(destination, base) or destination)
    processes.wait_for_everyone()  # all must have looked at the folder before it changes
    if processes.is_main_process:
        folder.begin()
    processes.wait_for_everyone()

    options = RunOptions(
        named=request.named,
        spared=request.spared,
        samples=_samples(request, repaired),  # of the rows that `prepare` has kept
        deciding=ThresholdSettings(
            positive_label=settings.positive_label, threshold=settings.threshold, target_fpr=settings.target_fpr
        ),
        patience=settings.patience,
        tune_threshold=tune_threshold,
        resume_from=_checkpoint_to_resume(given, folder),
        events_folder=request.events_folder or folder.path / "runs",
        thresholds=saved_thresholds(repaired, match) if repaired and match else {},
        target_fpr=repaired.target_fpr if repaired else None,
        seen=_seen_with_added_rows(request),
    )
    if task.is_multi_label and settings.choice.method.several_labels == "in turn":
        fitted = fit_each_label(prepared, plan, folder.work, options, match or LabelMatch.same(task.label_names))
    else:
        fitted = fit(prepared, plan, folder.work, options)
    if not processes.is_main_process:
        return folder.path, destination, None

    described = prepared.describe() | ({"label_map": match.pairs()} if match else {})
    described["model"] |= {"replaced_head": bool(replaces_head)} | ({"mode": "adapter"} if saves_adapter else {})
    described |= {
        "settings": resolved_settings(settings, plan) | {"processes": processes.num_processes},
        "command": command_line(replace(settings, model_revision=prepared.blueprint.revision), given)
        if request.is_typed
        else None,
        "hub": destination and destination.record(),
    }
    network, results = conclude(prepared, fitted, options, settings, described, folder, request.started)
    folder.finish(keep_checkpoints="save_strategy" in plan.arguments)
    if fitted.trainer:
        Trackers.of(fitted.trainer).send(results)
    elif "report_to" in given:
        send_to_trackers(given["report_to"], results, options.events_folder or folder.path)
    return folder.path, destination, network


def _samples(request: Request, repaired: Network | None) -> dict[str, Sample]:
    task, added = request.task, request.added
    samples = samples_of(task, request.advisers, repaired, request.settings.trust_remote_code)
    if added:  # a repair numbers the classes as its model does
        numbers = np.array([task.label_names.index(name) for name in added.label_names])
        sample = sample_of(added, next(iter(added.splits)))
        samples[COUNTER_EXAMPLES] = replace(sample, labels=numbers[sample.labels], label_names=task.label_names)
    return samples


def _given_classifier(request: Request) -> tuple[Network, LabelMatch]:
    """Also puts the task's classes in the classifier's order."""
    settings = request.settings
    network = request.classifier()
    if is_adapter(network.model) and settings.mode in ("lora", "layers"):
        raise InputError(
            f"{network.name!r} is an adapter that cannot be merged, so only it and its head can be trained. Leave out "
            "--lora and --train_layers."
        )
    if not request.task.is_labelled:
        request.task = labelled_by(request.task, network, settings.split_seed)
    match = network.match(request.task, getattr(settings, "label_map", None))
    several = request.task.is_multi_label
    saved = saved_positive(network, match)
    settings.positive_label = positive_label_of(settings, request.task.label_names, is_multi_label=several, saved=saved)
    if request.task.is_multi_label:
        match.model_columns()  # refuses a label that the model lacks
        network.model.config.problem_type = SEVERAL_LABELS
    elif (names := match.data_names_in_model_order()) != request.task.label_names:
        request.task = load_task(**settings.data_keywords(dataset=request.data, label_names=names), seen=request.seen)
    if not request.task.is_pairs:
        logger.info(printable(f"Labels (model -> data): {match.describe()}"))
    request.task.warnings += match.warnings(request.task.is_multi_label)
    return network, match


def _seen_with_added_rows(request: Request) -> Seen | None:
    if not (added := request.added) or added.hashes is None:
        return request.seen
    return Seen(added.kind, added.hashed_columns, added.hashes[:0], np.unique(added.hashes)).after(request.seen)


def _identity(request: Request, prepared: Prepared, given: Mapping[str, Any], n_processes: int) -> dict[str, Any]:
    data = data_digest(prepared.raw_splits[name] for name in ("train", "validation"))
    cues = xxhash.xxh3_64_hexdigest(
        json.dumps([cue.to_json() for cue in (*(request.named or ()), *request.spared)]).encode()
    )
    if added := request.added:
        data += xxhash.xxh3_64_hexdigest(repr(added.original(next(iter(added.splits))).to_pylist()).encode())
    begun = {"data": data, "weights": prepared.weights, "cues": cues, "processes": n_processes}
    begun |= {"code": code} if (code := request.settings.choice.method.code) else {}
    return chosen_flags(request.settings, given) | begun


def _choose_folder(
    request: Request, place: Path | NewFolderIn, identity: dict[str, Any], held: ExitStack | None
) -> RunFolder:
    """Only the main process has `held`. It picks a new folder for them all."""
    settings = request.settings
    if isinstance(place, NewFolderIn):
        method = settings.command if isinstance(settings, RepairSettings) else settings.choice.name
        chosen = held and RunFolder.unused(place.parent, f"{request.task.name}-{method}", identity, held)
        return gather_object([chosen])[0]
    folder = RunFolder(place, identity)
    folder.refuse_if_taken(settings.overwrite_output_dir, settings.data_files)
    return folder


def _checkpoint_to_resume(given: dict[str, Any], folder: RunFolder) -> str | bool:
    named = str(given.get("resume_from_checkpoint") or "true")
    if named.lower() not in ("true", "false"):
        return named
    if checkpoint := last_whole_checkpoint(folder.work):
        logger.info("Continuing from %s.", checkpoint)
    return True
