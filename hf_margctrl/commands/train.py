"""`hf-margctrl train` and `hf-margctrl repair`."""

import logging
import os
from collections.abc import Callable
from pathlib import Path

from hf_margctrl import api
from hf_margctrl.commands.advice import print_how_to_repair
from hf_margctrl.commands.memory import keep_freed_memory
from hf_margctrl.report.page import REPORT_FILE
from hf_margctrl.report.shortcuts import print_shortcuts
from hf_margctrl.report.terminal import print_split, printable
from hf_margctrl.results.folder import NewFolderIn
from hf_margctrl.settings.repair import RepairSettings
from hf_margctrl.settings.run import RunSettings
from hf_margctrl.settings.train import TrainSettings

logger = logging.getLogger(__name__)


def train(settings: TrainSettings) -> None:
    _run(api.train, settings)


def repair(settings: RepairSettings) -> None:
    _run(api.repair, settings)


def _run(function: Callable[..., api.TrainResult], settings: RunSettings) -> None:
    if settings.fast_path:
        keep_freed_memory()
    result = function(**vars(settings) | {"output_dir": settings.output_dir or NewFolderIn(Path("runs"))})
    if os.environ.get("RANK", "0") != "0":
        return
    record = result.record
    step, rule = record["selection"]["step"], record["selection"]["rule"]
    why = "the last" if rule == "last" else f"the best by validation {rule} accuracy"
    model = "the chosen model" if "auto" in record else f"the model of step {step} ({why})"
    logger.info("Saved %s, its results and %s in %s\n", model, REPORT_FILE, result.folder)
    for name, split in result.splits.items():
        print_split(name, split)
    if record.shortcuts:
        print_shortcuts(record.shortcuts)
    if verdict := result.verdict:
        print(f"Verdict: {verdict.text}")
        for title, cues in (("Trained out", verdict.trained_out), ("Suspected, and not trained out", verdict.suspects)):
            if cues:
                print(printable(f"{title}: {'; '.join(cue.name for cue in cues)}."))
    print_how_to_repair(result.verdict.suspects if result.verdict else result.shortcuts, result.folder, settings)
