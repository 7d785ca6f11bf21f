"""The course of a sweep: plan every trial, train them, repeat the winners, write the tables."""

import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import optuna
from tqdm.auto import tqdm

from hf_margctrl.api.preparing import prepare
from hf_margctrl.api.record import essential
from hf_margctrl.api.run.arguments import given_arguments, hardware_for, join_processes
from hf_margctrl.api.run.plan import plan_run
from hf_margctrl.api.run.preparation import Prepared
from hf_margctrl.cli.sweep.runner import Runner
from hf_margctrl.cli.sweep.space import Space, given_spaces, trial_parameters
from hf_margctrl.cli.sweep.study import (
    WORK_FOLDER,
    SharedStudy,
    claimed_for,
    open_storage,
    study_identity,
    workers_lock,
)
from hf_margctrl.cli.sweep.trials import Record, Run, Trial, digest, shared_flags
from hf_margctrl.cli.sweep.winners import MethodSearch
from hf_margctrl.data.task import Task
from hf_margctrl.errors import InputError, unknown
from hf_margctrl.hardware import running_on
from hf_margctrl.report.sweep_tables import print_sweep, write_tables
from hf_margctrl.results.replacing import replacing_run
from hf_margctrl.results.stored import write_results
from hf_margctrl.settings.sweep import SweepSettings

logger = logging.getLogger(__name__)

RETRAIN = "A sweep keeps no model: retrain a winner with its command, and add the flag there."
REFUSED_ARGUMENTS = {
    "seed": "Use --seeds.",
    "resume_from_checkpoint": "The same command always continues.",
    "push_to_hub": RETRAIN,
}
RECORDED_FLAGS = ("search", "trials", "space", "seeds", "search_every_seed", "prune", "report_by", "tune_threshold")
SECONDS_BETWEEN_LOOKS = 1.0


def run_sweep(settings: SweepSettings, task: Task, folder: Path, started: float) -> None:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    given, spaces = given_arguments(settings.training_flags), given_spaces(settings)
    for name in chain(given, *spaces.values()):
        if cure := RETRAIN if name.startswith("hub_") else REFUSED_ARGUMENTS.get(name):
            raise InputError(f"A sweep does not take --{name}. {cure}")
    with running_on(hardware_for(settings, given)):
        _sweep(settings, prepare(settings, join_processes(given).device, task), given, spaces, folder, started)


def _sweep(
    settings: SweepSettings,
    prepared: Prepared,
    given: Mapping[str, Any],
    spaces: Mapping[str, Space],
    folder: Path,
    started: float,
) -> None:
    search = _plan_search(settings, prepared, given, spaces)
    identity = study_identity(settings, prepared, search.rules)
    with claimed_for(folder, identity, settings.overwrite_output_dir):
        results = _run_search(settings, prepared, search, given, identity, folder)
        results["seconds"] = {"total": round(time.monotonic() - started, 2)}
        with workers_lock(folder), replacing_run(folder) as draft:
            write_tables(draft, results)
            write_results(draft, results)
    logger.info("Saved the tables, every trial and the winners' commands in %s\n", folder)
    print_sweep(results)
    if all(trial["state"] == "failed" for trial in results["trials"]):
        raise InputError(f"Every trial failed. The first: {results['trials'][0]['error']}")


def _run_search(
    settings: SweepSettings,
    prepared: Prepared,
    search: MethodSearch,
    given: Mapping[str, Any],
    identity: Mapping[str, Any],
    folder: Path,
) -> dict[str, Any]:
    study = SharedStudy(open_storage(settings.storage, folder), digest(identity), search.rules)
    work = folder / WORK_FOLDER / digest(identity)
    runner = Runner(prepared, search.rules, work, settings.patience, settings.tune_threshold)

    trainers = logging.getLogger("hf_margctrl.trainers")
    with ExitStack() as afterwards:
        afterwards.callback(trainers.setLevel, trainers.level)
        trainers.setLevel(logging.ERROR)  # their remarks suit a single run
        _finish("search", search.search_runs(), study, runner)
        _finish("winners", search.repeat_runs(study.records()), study, runner)
    return {
        "kind": "sweep",
        **prepared.describe(),
        "settings": shared_flags(settings) | essential(given) | {key: getattr(settings, key) for key in RECORDED_FLAGS},
        "rules": sorted(search.rules, key=lambda rule: rule != "worst-group"),
        "reported_split": runner.reported_split,
        **search.describe(study.records()),
    }


def _plan_search(
    settings: SweepSettings, prepared: Prepared, given: Mapping[str, Any], spaces: Mapping[str, Space]
) -> MethodSearch:
    """Every trial is planned before any is trained, so that a bad value is refused at once."""
    has_groups = prepared.raw_splits["validation"].attributes is not None
    wanted: Sequence[str] = settings.select or ["label-balanced", *(["worst-group"] if has_groups else [])]
    # Trainers run under the first rule, so it is one that reads no groups wherever there is one.
    rules = sorted(set(wanted), key=lambda rule: (rule == "worst-group", rule))
    if "worst-group" in rules and not has_groups:
        raise InputError(
            "--select worst-group needs group labels on the validation split, which has none. Name their columns with "
            "--group_columns, or use --select label-balanced."
        )
    trials: dict[str, list[Trial]] = {}
    for choice in settings.choices:
        if "all" in settings.loss and not {choice.name, choice.method.spec} & set(settings.loss):
            try:
                plan_run(prepared, choice, settings.plan_flags, rules[0])
            except InputError as lack:  # the method cannot run on this data and model
                logger.info("Leaving out %s: %s", choice.name, lack)
                continue
        for number, values in enumerate(trial_parameters(settings, prepared, choice, spaces[choice.name], given)):
            plan = plan_run(prepared, choice, {**settings.plan_flags, **given, **values}, rules[0])
            trials.setdefault(choice.name, []).append(Trial(number, values, {**given, **values}, plan))
    searched = dict.fromkeys(name for listed in trials.values() for name in listed[0].given)
    for name in settings.report_by:
        if name not in searched:
            raise unknown("setting in --report_by:", name, searched)
    if prepared.regime in ("image", "text"):  # `train` has the default of one method, and a sweep that of all
        settings = replace(settings, fit_head=prepared.fits_head)
    return MethodSearch(settings, rules, trials)


def _finish(stage: str, runs: Sequence[Run], study: SharedStudy, runner: Runner) -> None:
    """Train until every run has a record. Other workers' runs are waited for, and taken over if their worker dies."""
    runs = list({run.key: run for run in runs}.values())
    n_finished = len(study.records().keys() & {run.key for run in runs})
    if n_finished == len(runs):
        return
    runner.prepared.splits  # noqa: B018 - the long work, whose time and errors are no trial's own
    hidden = runs[0].plan.arguments["disable_tqdm"]
    with tqdm(total=len(runs), initial=n_finished, desc=stage, unit="run", disable=hidden, mininterval=1) as bar:
        while bar.total > n_finished:
            with study.claim(runs, runner.next_share) as share:
                for run, record in runner.train(share, lambda run: _earlier_runs(run, runs, study)):
                    study.add(run, record)
                    runner.discard_checkpoints(run)
                    bar.update()
            n_finished = len(study.records().keys() & {run.key for run in runs})
            bar.update(n_finished - bar.n)
            if not share:
                time.sleep(SECONDS_BETWEEN_LOOKS)


def _earlier_runs(run: Run, runs: Sequence[Run], study: SharedStudy) -> list[Record]:
    """The finished runs of the same method and seed."""
    records = study.records()
    alike = (other for other in runs if (other.trial.method, other.seed) == (run.trial.method, run.seed))
    return [records[other.key] for other in alike if other.key in records]
