"""`hf-margctrl sweep`: tune several methods alike, and report each one's winner over seeds."""

import time
from pathlib import Path

from hf_margctrl.data.loading import load_task
from hf_margctrl.data.processes import leave_process_group
from hf_margctrl.results.claims import claimed
from hf_margctrl.results.stored import RESULTS_FILE, read_results, refuse_finished_run
from hf_margctrl.settings.sweep import SweepSettings


def sweep(settings: SweepSettings) -> None:
    started, folder = time.monotonic(), Path(settings.output_dir).expanduser()
    leave_process_group()
    with claimed(folder, team="sweep"):
        if not ((folder / RESULTS_FILE).exists() and read_results(folder).kind == "sweep"):
            refuse_finished_run(folder, settings.overwrite_output_dir)
        task = load_task(**settings.data_keywords())
        # Late: bad data is reported before torch is imported.
        from hf_margctrl.cli.sweep.command import run_sweep

        run_sweep(settings, task, folder, started)
