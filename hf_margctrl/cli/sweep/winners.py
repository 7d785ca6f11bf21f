"""Choosing winners by their validation scores, and describing the search for `results.json`."""

import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hf_margctrl.cli.sweep.trials import Record, Run, Trial
from hf_margctrl.settings.sweep import SweepSettings

Records = Mapping[str, Record]


@dataclass
class MethodSearch:
    settings: SweepSettings
    rules: Sequence[str]
    trials: Mapping[str, Sequence[Trial]]  # by method

    def search_runs(self) -> list[Run]:
        return [run for trials in self.trials.values() for trial in trials for run in self._searched(trial)]

    def repeat_runs(self, records: Records) -> list[Run]:
        """Each winner on the seeds that the search did not use."""
        contests = [part for trials in self.trials.values() for part in [trials, *self._parts(trials).values()]]
        winners = [self._winner(trials, rule, records) for trials in contests for rule in self.rules]
        return [run for trial in dict.fromkeys(winners) if trial for run in self._repeated(trial)]

    def describe(self, records: Records) -> dict[str, Any]:
        return {
            "methods": [self._describe_method(trials, records) for trials in self.trials.values()],
            "trials": [self._describe_run(run, records[run.key]) for run in self.search_runs()],
        }

    def _searched(self, trial: Trial) -> list[Run]:
        seeds = self.settings.seeds if self.settings.search_every_seed else self.settings.seeds[:1]
        return [Run(trial, seed, self.settings.prune) for seed in seeds]

    def _repeated(self, trial: Trial) -> list[Run]:
        return [] if self.settings.search_every_seed else [Run(trial, seed) for seed in self.settings.seeds[1:]]

    def _parts(self, trials: Sequence[Trial]) -> dict[str, list[Trial]]:
        """The trials that share their values of `--report_by`."""
        parts: dict[str, list[Trial]] = {}
        for trial in trials if self.settings.report_by else []:
            parts.setdefault(str(self._reported_values(trial)), []).append(trial)
        return parts

    def _reported_values(self, trial: Trial) -> dict[str, Any]:
        return {name: trial.given.get(name) for name in self.settings.report_by}

    def _validation_score(self, trial: Trial, rule: str, records: Records) -> float | None:
        outcomes = [records[run.key]["rules"][rule] for run in self._searched(trial)]
        if any(outcome["state"] != "complete" for outcome in outcomes):
            return None
        return statistics.fmean(outcome["validation"] for outcome in outcomes)

    def _winner(self, trials: Sequence[Trial], rule: str, records: Records) -> Trial | None:
        """Ties go to the earlier trial."""
        scores = {
            trial: score for trial in trials if (score := self._validation_score(trial, rule, records)) is not None
        }
        return max(scores, key=scores.__getitem__, default=None)

    def _describe_method(self, trials: Sequence[Trial], records: Records) -> dict[str, Any]:
        choice = trials[0].plan.choice
        searched = [records[run.key] for trial in trials for run in self._searched(trial)]
        needs_groups = any(trial.plan.balance == "group" for trial in trials)
        return {
            "method": choice.name,
            "title": choice.title,
            "needs": "training groups" if needs_groups else choice.method.needs,
            "n_trials": len(trials),
            "states": dict(Counter(map(_state, searched))),
            "search_seconds": round(sum(record["seconds"] for record in searched), 2),
            "winners": self._describe_winners(trials, records),
            "report_by": [
                {"values": self._reported_values(part[0]), "winners": self._describe_winners(part, records)}
                for part in self._parts(trials).values()
            ],
        }

    def _describe_winners(self, trials: Sequence[Trial], records: Records) -> dict[str, Any]:
        winners = {rule: self._winner(trials, rule, records) for rule in self.rules}
        return {rule: trial and self._describe_winner(trial, rule, records) for rule, trial in winners.items()}

    def _describe_winner(self, trial: Trial, rule: str, records: Records) -> dict[str, Any]:
        runs: list[dict[str, Any]] = []
        for run in [*self._searched(trial), *self._repeated(trial)]:
            outcome = {key: value for key, value in records[run.key]["rules"][rule].items() if key != "curve"}
            runs.append({"seed": run.seed, "seconds": records[run.key]["seconds"], **outcome})
        scored = [run["reported"] for run in runs if "reported" in run]
        values = {key: [run[key] for run in scored] for key, value in scored[0].items() if isinstance(value, float)}
        return {
            "trial": trial.number,
            "parameters": trial.parameters,
            "validation": self._validation_score(trial, rule, records),
            "command": trial.command(self.settings, rule, self.settings.seeds[0]),
            "n_seeds": len(scored),
            "mean": {key: statistics.fmean(numbers) for key, numbers in values.items()},
            "std": {key: statistics.stdev(numbers) if len(numbers) > 1 else None for key, numbers in values.items()},
            "runs": runs,
        }

    def _describe_run(self, run: Run, record: Record) -> dict[str, Any]:
        """Without test scores: only winners have them, so that nobody is tempted to choose by them."""
        outcomes = record["rules"]
        return {
            "method": run.trial.method,
            "trial": run.trial.number,
            "seed": run.seed,
            "parameters": run.trial.parameters,
            "state": _state(record),
            "validation": {rule: o["validation"] if o["state"] == "complete" else None for rule, o in outcomes.items()},
            "error": next((outcome["error"] for outcome in outcomes.values() if "error" in outcome), None),
            "seconds": record["seconds"],
            "batched": record["batched"],
        }


def _state(record: Record) -> str:
    states = {outcome["state"] for outcome in record["rules"].values()}
    return next(state for state in ("complete", "failed", "pruned") if state in states)
