"""From a fitted model to a stored run: its groups, thresholds, scores, suspects and files."""

import dataclasses
import time
from collections.abc import Mapping
from typing import Any

from hf_margctrl.api.grouping import add_groups, as_many_as_rows_bear, may_name_groups
from hf_margctrl.api.run.changes import changes_of
from hf_margctrl.api.run.fitting import Fitted
from hf_margctrl.api.run.options import RunOptions
from hf_margctrl.api.run.preparation import Prepared
from hf_margctrl.api.run.scores import at_thresholds, find_shortcuts
from hf_margctrl.api.run.storing import store_run
from hf_margctrl.data.modalities.table_encoding import TableEncoding
from hf_margctrl.data.prepare.assembly import UNLABELLED
from hf_margctrl.models.classifiers.networks import Network
from hf_margctrl.models.heads import MAX_LENGTH, THRESHOLDS
from hf_margctrl.models.pairs import PairClassifier
from hf_margctrl.report.terminal import warn_of
from hf_margctrl.results.folder import RunFolder
from hf_margctrl.results.records import Results
from hf_margctrl.settings.run import RunSettings


def conclude(
    prepared: Prepared,
    fitted: Fitted,
    options: RunOptions,
    settings: RunSettings,
    described: dict[str, Any],
    folder: RunFolder,
    started: float,
) -> tuple[Network, Results]:
    """`described` is what else `results.json` says of the run."""
    task, scored, trainer, verdict = prepared.task, fitted.scored, fitted.trainer, fitted.scored.verdict
    has_groups = task.attributes("test") is not None
    discovers = not (has_groups or options.named is not None) if settings.discover is None else settings.discover
    if not task.group_columns and task.is_labelled:
        cues = [cue for cue in fitted.cured if may_name_groups(cue, options.samples)]
        add_groups(task, as_many_as_rows_bear(cues, options.samples["test"]), options.samples, are_needed=False)
    if options.thresholds and not settings.sets_threshold:
        described["settings"]["target_fpr"] = options.target_fpr
    predictions = at_thresholds(task, scored.logits, options, bool(verdict and verdict.is_unchanged))
    thresholds, sizes = predictions["test"].thresholds, prepared.raw_splits["train"].group_sizes()
    predictions = predictions if task.is_labelled else {}  # to agree with the given model is no score
    results = Results.of(
        fitted.described
        | described
        | {
            "dataset": prepared.describe()["dataset"],
            "calibration": dataclasses.asdict(scored.calibration),
            "seconds": {"training": round(fitted.seconds, 2), "total": round(time.monotonic() - started, 2)},
            "splits": {name: rows.summary(sizes) for name, rows in predictions.items()},
        }
    )
    if task.is_pairs and results["selection"]["rule"] == "label-balanced":  # of one class
        results["selection"]["rule"] = "plain"
    fits_validation = "fitted_on" in results.get("method_details", {})
    if fits_validation and predictions:
        results.splits["validation"].warnings.append("The head was fitted on these rows, so they score too high.")
    warn_of(f"On the {name} split: {warning}" for name, scores in results.splits.items() for warning in scores.warnings)
    outcome = getattr(trainer, "outcome", None)
    changes = (changes_of(trainer, prepared, verdict) if outcome and verdict else []) if settings.heat_maps else None
    network = _finished_model(prepared, fitted, results, thresholds)
    seen = task.seen(fits_validation)
    network.model.seen_rows = seen.after(options.seen) if seen else options.seen
    if discovers:
        held_out = ["validation"] * (not fits_validation) + ["test"]
        audited = task if task.is_labelled else dataclasses.replace(task, label_names=[UNLABELLED])
        results.shortcuts = find_shortcuts(
            network, audited, options, thresholds, held_out, getattr(settings, "label_map", None)
        )
    if verdict:
        verdict.add_suspects(results.shortcuts.found if results.shortcuts else [])
        # Naming loads a second model, which a fast run spends on only where it has no groups to go by.
        if outcome and (discovers if settings.speed == "fast" else settings.discover is not False):
            outcome.put_into_words(verdict)
        results.verdict = verdict
    store_run(
        folder, results, predictions, network, task, outcome and outcome.rows_to_mark(), settings.card_examples, changes
    )
    return network, results


def _finished_model(prepared: Prepared, fitted: Fitted, results: Results, thresholds: Mapping[str, float]) -> Network:
    """With all that serving needs in its config. An earlier model's thresholds do not suit this one's head."""
    keeps_lora, processor = (
        results["model"]["mode"] == "adapter" and prepared.mode == "lora",
        prepared.blueprint.processor,
    )
    model = fitted.trainer.model if keeps_lora else fitted.whole_model()
    model_names = {data: name for name, data in (results.get("label_map") or {}).items()}
    vars(model.config).pop(THRESHOLDS, None)
    if thresholds:
        setattr(model.config, THRESHOLDS, {model_names.get(name, name): value for name, value in thresholds.items()})
    setattr(model.config, MAX_LENGTH, prepared.max_length)
    if isinstance(processor, TableEncoding):
        model.config.table_encoding = processor.columns
    if keeps_lora:
        model.active_peft_config.revision = prepared.blueprint.revision
    is_plain = not thresholds and model.config.num_labels > 1 and not isinstance(model, PairClassifier)
    results["model"]["is_stock"] = is_plain and prepared.task.modality.is_read_as_stock(prepared.task.splits, processor)
    return Network(model, processor, results["model"]["name"], None, prepared.max_length)
