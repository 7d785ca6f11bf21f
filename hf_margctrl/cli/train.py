"""`hf-margctrl train` and `hf-margctrl repair`."""

import logging
from collections.abc import Callable
from pathlib import Path

from hf_margctrl import api
from hf_margctrl.cli.advice import print_how_to_label, print_how_to_mark, print_how_to_repair
from hf_margctrl.data.processes import is_main_process
from hf_margctrl.report.page import REPORT_FILE
from hf_margctrl.report.terminal import print_scores
from hf_margctrl.results.folder import NewFolderIn
from hf_margctrl.results.wording import cue_lists, printable
from hf_margctrl.settings.repair import RepairSettings
from hf_margctrl.settings.run import RunSettings
from hf_margctrl.settings.train import TrainSettings

logger = logging.getLogger(__name__)


def train(settings: TrainSettings) -> None:
    _run(api.train, settings)


def repair(settings: RepairSettings) -> None:
    _run(api.repair, settings)


def _run(function: Callable[..., api.TrainResult], settings: RunSettings) -> None:
    result = function(**vars(settings) | {"output_dir": settings.output_dir or NewFolderIn(Path("runs"))})
    if not is_main_process():
        return
    record = result.record
    step, rule = record["selection"]["step"], record["selection"]["rule"]
    why = "the last" if rule == "last" else f"the best by validation {rule} accuracy"
    model = "the chosen model" if "auto" in record else f"the model of step {step} ({why})"
    logger.info("Saved %s, its results and %s in %s\n", model, REPORT_FILE, result.folder)
    print_scores(record)
    if verdict := result.verdict:
        print(f"Verdict: {verdict.text}", *map(printable, cue_lists(verdict)), sep="\n")
    print_how_to_repair(verdict.suspects if verdict else result.shortcuts, result.folder, settings)
    if verdict and verdict.rows_to_label and record["dataset"].get("is_labelled", True):
        print_how_to_label(result.folder / verdict.rows_to_label, result.folder, settings)
    if verdict and verdict.rows_to_mark:
        print_how_to_mark(result.folder / verdict.rows_to_mark, result.folder, settings)
