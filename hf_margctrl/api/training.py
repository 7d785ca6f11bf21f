"""The course of `train` and `repair`: prepare, train, select, calibrate, score, store."""

import dataclasses
import logging
import time
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from hf_margctrl.api.objects import is_name
from hf_margctrl.api.preparing import prepare
from hf_margctrl.api.record import chosen_flags, command_line, data_digest, resolved_settings
from hf_margctrl.api.requests import Request
from hf_margctrl.auditing.advisers import Advisers
from hf_margctrl.auditing.labels import match_labels
from hf_margctrl.auditing.networks import Network
from hf_margctrl.cues.concepts import ConceptCue
from hf_margctrl.data.loading import load_task
from hf_margctrl.errors import InputError
from hf_margctrl.hub.upload import Destination, open_repository, require_token
from hf_margctrl.models.given import saved_copy
from hf_margctrl.models.heads import find_head
from hf_margctrl.report.terminal import printable
from hf_margctrl.results.folder import NewFolderIn, RunFolder
from hf_margctrl.results.records import Results
from hf_margctrl.settings.repair import RepairSettings
from hf_margctrl.trainers.support.checkpoints import last_whole_checkpoint
from hf_margctrl.trainers.support.pushing import destination_of
from hf_margctrl.training.arguments import given_arguments, join_processes
from hf_margctrl.training.changes import changes_of
from hf_margctrl.training.leads import add_groups, leads_for, slice_features
from hf_margctrl.training.plan import build_trainer, plan_run
from hf_margctrl.training.preparation import Prepared
from hf_margctrl.training.presets import preset_for
from hf_margctrl.training.scores import find_shortcuts, score_run
from hf_margctrl.training.storing import store_run

logger = logging.getLogger(__name__)


def run_training(request: Request, place: Path | NewFolderIn) -> tuple[Path, Destination | None, Network | None]:
    """The run's folder, where it is to be pushed, and in the main process its model."""
    with ExitStack() as held:
        backbone = request.model and str(request.model) if is_name(request.model) else None
        if not is_name(request.model) and not isinstance(request.settings, RepairSettings):
            backbone = held.enter_context(saved_copy(request.model, request.processor))
        return _run(request, backbone, place)


def _run(
    request: Request, backbone: str | None, place: Path | NewFolderIn
) -> tuple[Path, Destination | None, Network | None]:
    settings, cues, honest = request.settings, request.cues, request.honest
    searches_itself = settings.choice.method.tunes_itself
    given = given_arguments(settings.training_flags, settings.training_values)
    processes = join_processes(given)
    pushes = given.get("push_to_hub") and processes.is_main_process
    if pushes:
        require_token(given.get("hub_token"))
    repaired, described = _given_classifier(request) if isinstance(settings, RepairSettings) else (None, {})
    task, features_of = request.task, slice_features(request.task, repaired, settings.trust_remote_code)
    if not searches_itself:
        add_groups(task, cues, features_of, are_needed=True)
    prepared = prepare(settings, processes.device, task, backbone, repaired)
    if replaces_head := prepared.blueprint.had_head and not repaired:
        logger.warning(
            "%s is a classifier, whose head and classes `train` replaces. To keep them, use `repair`.",
            printable(prepared.describe()["model"]["name"]),
        )
    folder = _choose_folder(request, place, _identity(request, prepared, given, processes.num_processes))
    prepared.go_on_as(folder.stored_ways or prepared.ways)
    preset = folder.stored_preset or preset_for(prepared, settings.choice, settings.hyperparameters)
    plan = plan_run(
        prepared, settings.choice, settings.plan_flags | given | settings.hyperparameters, settings.select, preset
    )
    tune_threshold, adapter_only = (getattr(settings, name, False) for name in ("tune_threshold", "adapter_only"))
    if tune_threshold and find_head(prepared.example_model).bias is None:
        raise InputError("--tune_threshold needs a head with a bias, and this model's has none. Leave it out.")
    destination = open_repository(destination_of(given | {"output_dir": folder.path})) if pushes else None
    processes.wait_for_everyone()  # all must have looked at the folder before it changes
    if processes.is_main_process:
        folder.begin(preset, prepared.ways)
    processes.wait_for_everyone()

    advisers, seed = Advisers.of(settings), plan.arguments["seed"]
    leads, suspects = leads_for(prepared, cues, honest, features_of, advisers, seed) if searches_itself else (None, [])
    trainer: Any = build_trainer(prepared, plan, str(folder.path))
    trainer.pushes_model_in_progress = prepared.mode != "frozen"
    if leads:
        trainer.leads = leads
    if plan.select != "last":
        trainer.keep_best_weights(patience=settings.patience)
    training_started = time.monotonic()
    trainer.train(resume_from_checkpoint=_checkpoint_to_resume(given, folder))
    training_seconds = time.monotonic() - training_started

    discovers = task.attributes("test") is None if settings.discover is None else settings.discover
    scored = score_run(trainer, prepared, plan.select, tune_threshold=tune_threshold, with_features=discovers)
    network = None
    if processes.is_main_process:
        if leads and not task.group_columns:
            settled = leads.cues[: len(leads.cues) - leads.n_loose]
            if not any(isinstance(cue, ConceptCue) for cue in settled):  # it was scored on a sample alone
                add_groups(task, settled, features_of, are_needed=False)
            for name, rows in scored.predictions.items():
                rows.group_columns = task.groups(name)
        results = Results.of(
            trainer.describe_run()
            | prepared.describe()
            | described
            | {
                "settings": resolved_settings(settings, plan) | {"processes": processes.num_processes},
                "command": command_line(settings, given) if request.is_typed else None,
                "hub": destination and destination.record(),
                "calibration": dataclasses.asdict(scored.calibration),
                "seconds": {
                    "training": round(training_seconds, 2),
                    "total": round(time.monotonic() - request.started, 2),
                },
                "splits": {name: rows.summary(trainer.train_sizes()) for name, rows in scored.predictions.items()},
            }
        )
        results["model"] |= {"replaced_head": bool(replaces_head)} | ({"mode": "adapter"} if adapter_only else {})
        if "fitted_on" in results.get("method_details", {}):
            results.splits["validation"].warnings.append("The head was fitted on these rows, so they score too high.")
        changes = None
        if settings.heat_maps:
            changes = changes_of(trainer, prepared, scored.verdict) if scored.verdict else []
        model = trainer.model if adapter_only else prepared.whole_model(trainer.model)
        network = Network(model, prepared.blueprint.processor, results["model"]["name"], None, prepared.max_length)
        if discovers:
            results.shortcuts = find_shortcuts(network, task, scored.held_out, honest, advisers)
        if verdict := scored.verdict:
            verdict.add_suspects([*(results.shortcuts.found if results.shortcuts else []), *suspects])
            if settings.discover is not False:
                trainer.search.findings.put_into_words(verdict, advisers)
            results.verdict = verdict
        to_mark = trainer.search.findings.rows_to_mark() if searches_itself else None
        store_run(folder, results, scored.predictions, network, task, to_mark, settings.card_examples, changes)
        folder.finish(keep_checkpoints="save_strategy" in plan.arguments)
    return folder.path, destination, network


def _given_classifier(request: Request) -> tuple[Network, dict[str, Any]]:
    """Also puts the task's classes in the classifier's order."""
    settings = request.settings
    network = Network.load(request.model, request.processor, settings.max_length, settings.trust_remote_code)
    match = match_labels(
        network.class_names(request.task), request.task.label_names, getattr(settings, "label_map", None)
    )
    if (names := match.data_names_in_model_order()) != request.task.label_names:
        request.task = load_task(**settings.data_keywords(dataset=request.data, label_names=names))
    logger.info(printable(f"Labels (model -> data): {match.describe()}"))
    request.task.warnings += match.warnings()
    return network, {"label_map": match.pairs()}


def _identity(request: Request, prepared: Prepared, given: Mapping[str, Any], n_processes: int) -> dict[str, Any]:
    data = data_digest(prepared.raw_splits[name] for name in ("train", "validation"))
    return chosen_flags(request.settings, given) | {"data": data, "processes": n_processes}


def _choose_folder(request: Request, place: Path | NewFolderIn, identity: dict[str, Any]) -> RunFolder:
    settings = request.settings
    if isinstance(place, NewFolderIn):
        method = settings.command if isinstance(settings, RepairSettings) else settings.choice.name
        return RunFolder.unused(place.parent, f"{request.task.name}-{method}", identity)
    folder = RunFolder(place, identity)
    folder.refuse_if_taken(settings.overwrite_output_dir)
    return folder


def _checkpoint_to_resume(given: dict[str, Any], folder: RunFolder) -> str | bool:
    named = str(given.get("resume_from_checkpoint") or "true")
    if named.lower() not in ("true", "false"):
        return named
    if checkpoint := last_whole_checkpoint(folder.path):
        logger.info("Continuing from %s.", checkpoint)
    return True
