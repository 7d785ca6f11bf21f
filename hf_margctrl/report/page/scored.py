"""The models that a page is about, in one shape for every kind of run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath

import numpy as np

from hf_margctrl.metrics.attributes import Attributes
from hf_margctrl.results.predictions import SplitPredictions
from hf_margctrl.results.records import Group, Results, SplitScores


@dataclass(frozen=True)
class Scored:
    """One model on one split. `scores` is an entry of `results.splits`."""

    name: str
    split: str
    scores: SplitScores
    rows: SplitPredictions | None = None

    @property
    def unit(self) -> str:
        return self.scores.unit

    @cached_property
    def worst_first(self) -> list[Group]:
        return self.scores.groups.worst_first()

    @property
    def worst_accuracy(self) -> float:
        return self.scores.worst_accuracy

    @cached_property
    def margins(self) -> np.ndarray | None:
        return None if self.rows is None else self.rows.margins()

    def members(self, group: Group) -> np.ndarray:
        """The numbers of the rows that are in one of `scores.groups`."""
        attributes = self._attributes
        if self.rows is None or attributes is None or group.attributes not in attributes.cells:
            return np.zeros(0, dtype=np.int64)
        in_cell = attributes.rows[attributes.members == attributes.cells.index(group.attributes)]
        return in_cell[self.rows.labels[in_cell] == self.rows.label_names.index(group.label)]

    @cached_property
    def _attributes(self) -> Attributes | None:
        return None if self.rows is None else self.rows.attributes() or Attributes.none(len(self.rows.labels))


def scored_models(results: Results, predictions: Mapping[str, SplitPredictions]) -> list[Scored]:
    """Every run of a comparison, or else the one model on the split that says most about it."""
    if results.kind == "compare":
        runs = results.runs
        names = _short_names([run.name for run in runs])
        return [Scored(names[run.name], run.split, run.scores, predictions.get(run.name)) for run in runs]
    if not (splits := results.splits):
        return []
    split = next(name for name in ("test", "validation", *splits) if name in splits)
    return [Scored(results.get("method_title") or "the model", split, splits[split], predictions.get(split))]


def _short_names(paths: Sequence[str]) -> dict[str, str]:
    """As few of the paths' last parts as tell them apart, because the page gets passed on."""
    parts = [PurePath(path).parts for path in paths]
    depth = 1
    while len({part[-depth:] for part in parts}) < len(set(parts)):
        depth += 1
    return {path: PurePath(*PurePath(path).parts[-depth:]).as_posix() for path in paths}
