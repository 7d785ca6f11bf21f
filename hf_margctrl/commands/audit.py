"""`hf-margctrl audit`: score a classifier, or its stored predictions, group by group."""

import logging
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from hf_margctrl.auditing.data import SearchedData
from hf_margctrl.auditing.rows import AuditedRows
from hf_margctrl.auditing.saved_groups import how_to_train, save_groups
from hf_margctrl.auditing.search import KINDS
from hf_margctrl.auditing.shortcuts import discover
from hf_margctrl.data.limits import MOST_GROUPS
from hf_margctrl.errors import GateFailed, InputError
from hf_margctrl.metrics.groups import group_name
from hf_margctrl.report.page import REPORT_FILE, write_report
from hf_margctrl.report.shortcuts import print_shortcuts
from hf_margctrl.report.terminal import print_split, printable
from hf_margctrl.results.stored import RESULTS_FILE, read_results, refuse_finished_run, write_predictions, write_results
from hf_margctrl.settings.audit import DEFAULT_OUTPUT_DIR, GROUPS_FILE, AuditSettings

logger = logging.getLogger(__name__)

FAR_BELOW_CHANCE = 0.75  # as a share of what guessing scores
UNKNOWN_MODEL = {"hub_id": None, "pipeline_tag": None}
UNKNOWN_DATASET: dict[str, Any] = {"hub_id": None, "kind": None, "notes": [], "warnings": [], "skipped_rows": {}}


def audit(settings: AuditSettings) -> dict[str, Any]:
    started = time.monotonic()
    folder = _output_folder(settings)
    # Imported where needed: stored predictions are audited without torch, and mostly without the Hub client.
    if settings.model_card:
        from hf_margctrl.hub.model_index import add_to_card, check_card

        check_card(settings.model_card)
    if settings.predictions:
        from hf_margctrl.auditing.stored import stored_rows

        audited = stored_rows(settings)
    else:
        from hf_margctrl.auditing.model import predicted_rows

        audited = predicted_rows(settings)

    results = _describe(audited, settings)
    split = results["splits"][audited.split]
    if audited.searched:
        results["shortcuts"] = _search(audited, audited.searched, settings, folder)
    write_predictions(folder, {audited.split: audited.rows})
    write_report(folder, results, {audited.split: audited.rows}, audited.example_of)
    results = write_results(folder, {**results, "seconds": round(time.monotonic() - started, 2)})
    for remark in results["dataset"]["notes"] + results["dataset"]["warnings"]:
        logger.info("%s", printable(remark))
    if audited.match:
        print(printable(f"Labels (model -> data): {audited.match.describe()}"))
    print_split(audited.split, split)
    if "shortcuts" in results:
        print_shortcuts(results["shortcuts"])
        if settings.save_groups:
            print(printable(how_to_train(results["shortcuts"], folder)))
    logger.info("Results are in %s and %s", folder / RESULTS_FILE, folder / REPORT_FILE)
    if settings.model_card:
        add_to_card(settings.model_card, results)
        logger.info("The scores are in the model-index of %s", settings.model_card)
    if settings.fail_under is not None:
        _apply_gate(split, settings.fail_under)
    return results


def _output_folder(settings: AuditSettings) -> Path:
    folder = Path(settings.output_dir or DEFAULT_OUTPUT_DIR).expanduser()
    if (folder / RESULTS_FILE).exists() and read_results(folder).get("kind") != "audit":
        raise InputError(f"{folder} holds a training run, whose results would be lost. Choose another --output_dir.")
    refuse_finished_run(folder, overwrite=settings.overwrite_output_dir or settings.output_dir is None)
    sources = (
        settings.dataset,
        settings.predictions,
        settings.train_file,
        settings.validation_file,
        settings.test_file,
    )
    read = {Path(source).expanduser().resolve() for source in sources if source}
    if settings.save_groups and (folder / GROUPS_FILE).resolve() in read:
        raise InputError(
            f"--save_groups would replace {folder / GROUPS_FILE}, which is being audited. Choose another --output_dir."
        )
    return folder


def _search(audited: AuditedRows, data: SearchedData, settings: AuditSettings, folder: Path) -> dict[str, Any]:
    entry, cues = discover(
        data,
        audited.split,
        audited.rows,
        audited.features_of(audited.split),
        audited.classify if settings.confirm else None,
        kinds=settings.cue_kinds or KINDS,
        seed=settings.split_seed,
    )
    if settings.save_groups and cues:
        entry["saved_groups"] = save_groups(folder / GROUPS_FILE, data, cues, audited.features_of)
    return entry


def _describe(audited: AuditedRows, settings: AuditSettings) -> dict[str, Any]:
    rows, match = audited.rows, audited.match
    attributes = rows.attributes()
    if attributes and (count := len(attributes.cells) * len(rows.label_names)) > MOST_GROUPS:
        raise InputError(f"That makes {count:,} groups, over the limit of {MOST_GROUPS:,}. Give fewer --group_columns.")
    split = rows.summary()
    split["warnings"] += match.warnings() if match else []
    chance = 1 / len(np.unique(rows.labels))
    if chance < 1 and split["label_balanced_accuracy"] < FAR_BELOW_CHANCE * chance:
        split["warnings"].append(
            f"Label-balanced accuracy is far below chance ({chance:.0%}). Check the label order, which --label_map "
            "sets. If the order is right, the model may lean on a shortcut that this data reverses."
        )
    grouping = {"group_columns": list(rows.group_columns), "group_mode": rows.group_mode}
    return {
        "kind": "audit",
        "settings": asdict(settings),
        "model": UNKNOWN_MODEL | audited.model,
        "dataset": UNKNOWN_DATASET | audited.dataset | {"label_names": list(rows.label_names), **grouping},
        "label_map": match and match.pairs(),
        "splits": {audited.split: split},
    }


def _apply_gate(split: dict[str, Any], bar: float) -> None:
    """Without group columns the groups are the classes, and the message says so."""
    if split["overlapping"] and not split["worst_group"]:
        raise InputError("No row is in any group, so --fail_under has nothing to judge. Check --group_columns.")
    worst = min((group for group in split["groups"] if group["n"]), key=lambda group: group["accuracy"])
    if worst["accuracy"] < bar:
        raise GateFailed(
            f"worst-{'group' if split['worst_group'] else 'class'} accuracy is {worst['accuracy']:.4f} "
            f"({printable(group_name(worst))}; {worst['n']:,} rows), under --fail_under {bar:g}."
        )
