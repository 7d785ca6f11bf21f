"""`hf-margctrl audit`."""

import logging
from typing import Any

from hf_margctrl import api
from hf_margctrl.cli.advice import print_how_to_export, print_how_to_label, print_how_to_repair, print_how_to_train
from hf_margctrl.data.columns import listing
from hf_margctrl.data.processes import is_main_process
from hf_margctrl.errors import GateFailed
from hf_margctrl.report.page import REPORT_FILE
from hf_margctrl.report.terminal import print_scores
from hf_margctrl.results.stored import RESULTS_FILE
from hf_margctrl.results.wording import printable
from hf_margctrl.settings.audit import DEFAULT_OUTPUT_DIR, AuditSettings

logger = logging.getLogger(__name__)

LEFT_TO_THE_MAIN_PROCESS: dict[str, Any] = {
    **dict.fromkeys(("output_dir", "model_card", "report_to", "fail_under", "gate", "baseline")),
    "heat_maps": False,
}


def audit(settings: AuditSettings) -> None:
    if not is_main_process():
        if settings.model:  # it takes its share of the model's passes
            api.audit(**vars(settings) | LEFT_TO_THE_MAIN_PROCESS)
        return
    usual_folder: dict[str, Any] = (
        {} if settings.output_dir else {"output_dir": DEFAULT_OUTPUT_DIR, "overwrite_output_dir": True}
    )
    try:
        _show(api.audit(**vars(settings) | usual_folder), settings)
    except GateFailed as failure:
        _show(failure.result, settings)
        raise


def _show(result: api.AuditResult, settings: AuditSettings) -> None:
    record, data = result.record, result.record["dataset"]
    if (pairs := record["label_map"]) and data["kind"] != "preference":
        print(
            printable(
                f"Labels (model -> data): "
                f"{listing([f'{model} -> {data_class}' for model, data_class in pairs.items()])}"
            )
        )
    print_scores(record)
    if record.shortcuts:
        can_train = not settings.prompt and ("train" in data["split_sizes"] or len(data["split_sizes"]) == 1)
        if settings.model and can_train and (pairs is None or sorted(pairs.values()) == sorted(data["label_names"])):
            print_how_to_repair(result.shortcuts, settings.model, settings)
            if record.shortcuts.rows_to_label and pairs:
                print_how_to_label(result.folder / record.shortcuts.rows_to_label, settings.model, settings)
        if result.shortcuts and not record.has_model and data["kind"] != "preference":
            print_how_to_export(result.shortcuts[0], settings)
        if settings.save_groups:
            print_how_to_train(record.shortcuts, result.folder)
    logger.info("Results are in %s and %s", result.folder / RESULTS_FILE, result.folder / REPORT_FILE)
