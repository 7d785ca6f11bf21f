"""The rows on which heads are fitted, and the cues that they may be adjusted for."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from hf_margctrl.cues.cue import UNKNOWN
from hf_margctrl.cues.mixtures import MOST_VALUES, MixtureCue, cue_from_known_values, cue_from_marked_rows, infer_cues
from hf_margctrl.cues.overlap import codes_of, repeats
from hf_margctrl.errors import InputError
from hf_margctrl.repairing.leads import Marked

FEWEST_MARKED_ROWS = 6


@dataclass(frozen=True)
class Pool:
    """The training and validation rows in one order, each after its dealt copy, if it has one."""

    train: Marked
    validation: Marked

    @cached_property
    def parts(self) -> list[Marked]:
        return [part for split in (self.train, self.validation) for part in (split.dealt, split) if part]

    @cached_property
    def part_of_row(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.parts)), [len(part.rows) for part in self.parts])

    @cached_property
    def labels(self) -> np.ndarray:
        return np.concatenate([part.rows.known_labels for part in self.parts])

    @property
    def is_dealt(self) -> np.ndarray:
        return (self.part_of_row % 2 == 0) & (self.train.dealt is not None)

    @property
    def is_validation(self) -> np.ndarray:
        return self.part_of_row >= len(self.parts) // 2

    @property
    def own_labels(self) -> np.ndarray:
        """With -1 for dealt rows, which leaves them out of any class's score."""
        return np.where(self.is_dealt, -1, self.labels)


@dataclass(frozen=True)
class Suspect:
    """One inferred cue, or all the leads together."""

    name: str
    values: np.ndarray  # of each row of the pool
    agrees: list[np.ndarray]  # for each of its cues: whether a row's value is one that points to its own class
    mixture: MixtureCue | None = None
    # By the number of a column that few rows fill: the model of its values, and their names.
    completions: dict[int, tuple[MixtureCue, np.ndarray]] = field(default_factory=dict)


def lead_suspect(pool: Pool, points: np.ndarray, n_classes: int) -> Suspect:
    columns, completions = [], {}
    for number, parts in enumerate(zip(*(part.values for part in pool.parts), strict=True)):
        values = np.concatenate(parts)
        if (values == UNKNOWN).any():
            completions[number] = _model_of_column(values, pool, points, n_classes)
            values = completed(values, points, *completions[number])
        columns.append(codes_of(values))
    agrees = [_agrees(values, pool.labels, ~pool.is_dealt) for values in columns]
    return Suspect("the shortcut" + "s" * (len(columns) > 1), codes_of(*columns), agrees, None, completions)


def completed(values: np.ndarray, points: np.ndarray, model: MixtureCue, names: np.ndarray) -> np.ndarray:
    return np.where(values == UNKNOWN, names[model.values_of(points)], values)


def inferred_suspects(pool: Pool, points: np.ndarray, n_classes: int, seed: int) -> list[Suspect]:
    """For a pool without dealt rows. The validation split's groups, if it has any, give the first."""
    labels, attributes = pool.labels, pool.validation.rows.attributes
    cues = infer_cues(points, labels, n_classes, seed)
    if attributes and 1 < len((known := attributes.disjoint()).cells) <= MOST_VALUES:
        rows = pool.is_validation
        cues.insert(0, cue_from_known_values(points[rows], labels[rows], n_classes, known.members))
    honest = [np.concatenate(parts) for parts in zip(pool.train.honest, pool.validation.honest, strict=True)]
    suspects = []
    for number, cue in enumerate(cues, 1):
        values = cue.values_of(points)
        suspect = Suspect(f"cue {number} ({cue.name})", values, [cue.favoured[labels, values]], cue)
        suspects += [] if _is_honest(values, honest, labels) else [suspect]
    return suspects


def _is_honest(values: np.ndarray, honest: Sequence[np.ndarray], labels: np.ndarray) -> bool:
    """A cue that is finer than an honest one would train that out too."""
    return any(repeats(values, other, labels) or repeats(other, values, labels) for other in honest)


def _agrees(values: np.ndarray, labels: np.ndarray, counted: np.ndarray) -> np.ndarray:
    classes = codes_of(labels)
    counts = np.zeros((classes.max() + 1, values.max() + 1))
    np.add.at(counts, (classes[counted], values[counted]), 1)
    shares = counts / counts.sum(axis=1, keepdims=True)
    return (shares >= shares.mean(axis=0))[classes, values]


def _model_of_column(
    values: np.ndarray, pool: Pool, points: np.ndarray, n_classes: int
) -> tuple[MixtureCue, np.ndarray]:
    own = ~pool.is_dealt
    names = np.unique(marked := values[own & (values != UNKNOWN)])
    if len(marked) < FEWEST_MARKED_ROWS or not 1 < len(names) <= MOST_VALUES:
        raise InputError(
            f"The shortcut's column has {len(names)} values in {len(marked)} training and validation rows, and is "
            f"empty in the others. To infer those, fill in at least {FEWEST_MARKED_ROWS} rows with 2 to {MOST_VALUES} "
            "values, or fill in every row."
        )
    codes = np.where(values == UNKNOWN, -1, np.searchsorted(names, values))
    return cue_from_marked_rows(points[own], pool.labels[own], n_classes, codes[own]), names
