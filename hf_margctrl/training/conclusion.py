"""From a fitted model to a stored run: its groups, thresholds, scores, suspects and files."""

import dataclasses
import time
from collections.abc import Mapping
from typing import Any

from hf_margctrl.auditing.networks import Network
from hf_margctrl.auditing.thresholds import positive_label_of, thresholds_for
from hf_margctrl.cues.concepts import ConceptCue
from hf_margctrl.data.task import Task
from hf_margctrl.models.heads import MAX_LENGTH, THRESHOLDS
from hf_margctrl.report.terminal import warn_of
from hf_margctrl.results.folder import RunFolder
from hf_margctrl.results.predictions import SplitPredictions, predictions_of
from hf_margctrl.results.records import Results
from hf_margctrl.settings.run import RunSettings
from hf_margctrl.training.changes import changes_of
from hf_margctrl.training.fitting import Fitted, Wishes
from hf_margctrl.training.leads import add_groups
from hf_margctrl.training.preparation import Prepared
from hf_margctrl.training.scores import find_shortcuts
from hf_margctrl.training.storing import store_run


def conclude(
    prepared: Prepared,
    fitted: Fitted,
    wishes: Wishes,
    settings: RunSettings,
    described: dict[str, Any],
    folder: RunFolder,
    started: float,
    discovers: bool,
) -> tuple[Network, Results]:
    """`described` is what else `results.json` says of the run."""
    task, scored, trainer = prepared.task, fitted.scored, fitted.trainer
    # A concept was scored on a sample alone.
    if not task.group_columns and not any(isinstance(cue, ConceptCue) for cue in fitted.settled):
        add_groups(task, fitted.settled, wishes.features_of, are_needed=False)
    if wishes.thresholds and not settings.sets_threshold:
        described["settings"]["target_fpr"] = wishes.target_fpr
        if not (scored.verdict and scored.verdict.is_unchanged):
            settings = dataclasses.replace(settings, target_fpr=wishes.target_fpr)
    predictions, sizes = (
        _predictions(task, fitted, settings, wishes.thresholds),
        prepared.raw_splits["train"].group_sizes(),
    )
    results = Results.of(
        fitted.described
        | described
        | {
            "dataset": task.describe(),
            "calibration": dataclasses.asdict(scored.calibration),
            "seconds": {"training": round(fitted.seconds, 2), "total": round(time.monotonic() - started, 2)},
            "splits": {name: rows.summary(sizes) for name, rows in predictions.items()},
        }
    )
    if "fitted_on" in results.get("method_details", {}):
        results.splits["validation"].warnings.append("The head was fitted on these rows, so they score too high.")
    warn_of(f"On the {name} split: {warning}" for name, own in results.splits.items() for warning in own.warnings)
    search = getattr(trainer, "search", None)
    changes = None
    if settings.heat_maps:
        changes = changes_of(trainer, prepared, scored.verdict) if search and scored.verdict else []
    keeps_lora = results["model"]["mode"] == "adapter" and prepared.mode == "lora"
    model = trainer.model if keeps_lora else fitted.whole_model()
    _keep_thresholds(model.config, predictions["test"], results.get("label_map") or {})
    setattr(model.config, MAX_LENGTH, prepared.max_length)
    if keeps_lora:
        model.active_peft_config.revision = prepared.blueprint.revision
    is_plain = not predictions["test"].thresholds and model.config.num_labels > 1
    results["model"]["is_stock"] = is_plain and task.modality.is_read_as_stock(
        task.splits, prepared.blueprint.processor
    )
    seen = task.seen(fits_validation="fitted_on" in results.get("method_details", {}))
    model.seen_rows = seen.after(wishes.seen) if seen else wishes.seen
    network = Network(model, prepared.blueprint.processor, results["model"]["name"], None, prepared.max_length)
    if discovers:
        label_map = getattr(settings, "label_map", None)
        results.shortcuts = find_shortcuts(network, task, scored.held_out, wishes.honest, wishes.advisers, label_map)
    if verdict := scored.verdict:
        verdict.add_suspects([*(results.shortcuts.found if results.shortcuts else []), *fitted.suspects])
        # Naming loads a second model, which a fast run spends on only where it has no groups to go by.
        if search and (discovers if settings.speed == "fast" else settings.discover is not False):
            search.findings.put_into_words(verdict, wishes.advisers)
        results.verdict = verdict
    to_mark = search.findings.rows_to_mark() if search else None
    store_run(folder, results, predictions, network, task, to_mark, settings.card_examples, changes)
    return network, results


def _predictions(
    task: Task, fitted: Fitted, settings: RunSettings, saved: Mapping[str, float]
) -> dict[str, SplitPredictions]:
    positive = positive_label_of(settings, task.label_names, is_multi_label=task.is_multi_label)
    splits = {
        name: predictions_of(task, name, own).with_positive(positive) for name, own in fitted.scored.logits.items()
    }
    thresholds = thresholds_for(settings, splits["test"], lambda: splits["validation"], saved)
    return {name: rows.at(thresholds) for name, rows in splits.items()}


def _keep_thresholds(config: Any, rows: SplitPredictions, label_map: dict[str, str]) -> None:
    """Those of an earlier model do not suit this one's head."""
    own_names = {data: model for model, data in label_map.items()}
    vars(config).pop(THRESHOLDS, None)
    if rows.thresholds:
        setattr(config, THRESHOLDS, {own_names.get(name, name): own for name, own in rows.thresholds.items()})
