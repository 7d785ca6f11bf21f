"""`hf-margctrl train`: load, train, select, calibrate, score, save."""

import dataclasses
import logging
import time
from pathlib import Path
from typing import Any

from hf_margctrl.commands.run_folder import RunFolder, refuse_finished
from hf_margctrl.data.examples import examples_from
from hf_margctrl.errors import InputError
from hf_margctrl.hub.card_examples import choose_examples
from hf_margctrl.hub.cards import CARD_FILE, write_card
from hf_margctrl.hub.runs import push_run
from hf_margctrl.hub.upload import open_repository, require_token
from hf_margctrl.models.heads import find_head
from hf_margctrl.models.saving import save_classifier
from hf_margctrl.report.curves import CURVES_FILE, plot_curves
from hf_margctrl.report.page import REPORT_FILE, write_report
from hf_margctrl.report.shortcuts import print_shortcuts
from hf_margctrl.report.terminal import print_split
from hf_margctrl.results.stored import (
    PREDICTIONS_FILE,
    RESULTS_FILE,
    SplitPredictions,
    write_predictions,
    write_results,
)
from hf_margctrl.settings.train import TrainSettings
from hf_margctrl.trainers.support.checkpoints import last_whole_checkpoint
from hf_margctrl.trainers.support.pushing import destination_of
from hf_margctrl.training.arguments import given_arguments, join_processes
from hf_margctrl.training.fast_path import keep_freed_memory
from hf_margctrl.training.plan import build_trainer, plan_run
from hf_margctrl.training.preparation import Prepared
from hf_margctrl.training.presets import preset_for
from hf_margctrl.training.record import command_line, describe_inputs, resolved_settings, run_identity
from hf_margctrl.training.scores import score_run, shortcuts_entry

logger = logging.getLogger(__name__)


def train(settings: TrainSettings) -> None:
    started = time.monotonic()
    given = given_arguments(settings)
    processes = join_processes(given)
    if settings.output_dir:
        refuse_finished(Path(settings.output_dir).expanduser(), settings.overwrite_output_dir)
    pushes = given.get("push_to_hub") and processes.is_main_process
    if pushes:
        require_token(given.get("hub_token"))
    if settings.fast_path:
        keep_freed_memory()
    prepared = Prepared(settings, processes.device)
    folder = _choose_folder(settings, prepared.task.name, run_identity(prepared, given, processes.num_processes))
    preset = folder.stored_preset or preset_for(prepared, settings.choice)
    plan = plan_run(prepared, settings.choice, given | settings.hyperparameters, settings.select, preset)
    if settings.tune_threshold and find_head(prepared.example_model).bias is None:
        raise InputError("--tune_threshold needs a head with a bias, and this model's has none. Leave it out.")
    destination = open_repository(destination_of(given | {"output_dir": folder.path})) if pushes else None
    processes.wait_for_everyone()  # all must have looked at the folder before it changes
    if processes.is_main_process:
        folder.begin(preset)
    processes.wait_for_everyone()

    trainer = build_trainer(prepared, plan, str(folder.path))
    trainer.pushes_model_in_progress = not settings.freeze_backbone
    if plan.select != "last":
        trainer.keep_best_weights(patience=settings.patience)
    training_started = time.monotonic()
    trainer.train(resume_from_checkpoint=_checkpoint_to_resume(given, folder))
    training_seconds = time.monotonic() - training_started

    scored = score_run(trainer, prepared, plan)
    if not processes.is_main_process:
        return
    results = {
        **trainer.describe_run(),
        **describe_inputs(prepared),
        "settings": resolved_settings(prepared, plan) | {"processes": processes.num_processes},
        "command": command_line("train", settings, given),
        "hub": destination and destination.record(),
        "calibration": dataclasses.asdict(scored.calibration),
        "seconds": {"training": round(training_seconds, 2), "total": round(time.monotonic() - started, 2)},
        "splits": {name: split.summary(trainer.train_sizes()) for name, split in scored.predictions.items()},
        **({"verdict": scored.verdict} if scored.verdict else {}),
    }
    if "fitted_on" in results.get("method_details", {}):
        results["splits"]["validation"]["warnings"].append("The head was fitted on these rows, so they score too high.")
    model = trainer.model if settings.adapter_only else prepared.whole_model(trainer.model)
    results |= shortcuts_entry(scored, prepared, model)
    results = _store(folder, results, scored.predictions, model, prepared)
    folder.finish(keep_checkpoints="save_strategy" in plan.arguments)
    _print_outcome(results, folder.path)
    if destination:
        push_run(folder.path, destination)


def _choose_folder(settings: TrainSettings, dataset_name: str, identity: dict[str, Any]) -> RunFolder:
    if not settings.output_dir:
        return RunFolder.unused(f"{dataset_name}-{settings.choice.name}", identity)
    folder = RunFolder(Path(settings.output_dir).expanduser(), identity)
    folder.refuse_if_taken(settings.overwrite_output_dir)
    return folder


def _checkpoint_to_resume(given: dict[str, Any], folder: RunFolder) -> str | bool:
    named = given.get("resume_from_checkpoint") or "true"
    if named.lower() not in ("true", "false"):
        return named
    if checkpoint := last_whole_checkpoint(folder.path):
        logger.info("Continuing from %s.", checkpoint)
    return True


def _store(
    folder: RunFolder, results: dict[str, Any], predictions: dict[str, SplitPredictions], model: Any, prepared: Prepared
) -> dict[str, Any]:
    folder.remove_replaced_run()
    files = save_classifier(model, prepared.blueprint.processor, folder.path)
    files += [PREDICTIONS_FILE, CARD_FILE, RESULTS_FILE, REPORT_FILE]
    write_predictions(folder.path, predictions)
    if results["history"]:
        plot_curves(results, folder.path / CURVES_FILE)
        files.append(CURVES_FILE)
    results, example_of = results | {"files": files}, examples_from(prepared.task)
    write_report(folder.path, results, predictions, example_of)
    examples = choose_examples(results, predictions, example_of) if prepared.settings.card_examples else None
    return write_results(folder.path, write_card(folder.path, results, examples))


def _print_outcome(results: dict[str, Any], folder: Path) -> None:
    step, rule = results["selection"]["step"], results["selection"]["rule"]
    why = "the last" if rule == "last" else f"the best by validation {rule} accuracy"
    model = "the chosen model" if "auto" in results else f"the model of step {step} ({why})"
    logger.info("Saved %s, its results and %s in %s\n", model, REPORT_FILE, folder)
    for name, split in results["splits"].items():
        print_split(name, split)
    if "shortcuts" in results:
        print_shortcuts(results["shortcuts"])
    if "verdict" in results:
        print(f"Verdict: {results['verdict']['text']}")
