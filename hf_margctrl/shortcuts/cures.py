"""The cures that change rows: removing a cue from what the model reads, and randomising it over the rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hf_margctrl.data.modalities.table_encoding import TableEncoding
from hf_margctrl.metrics.folds import codes_of
from hf_margctrl.metrics.sides import CHOSEN, REJECTED
from hf_margctrl.models.classifiers.base import Inputs
from hf_margctrl.models.replacing import normaliser_for, takes_replacements, with_replacements
from hf_margctrl.shortcuts.cues.base import Cue
from hf_margctrl.shortcuts.cues.colours import ColourCue
from hf_margctrl.shortcuts.cues.columns import ColumnCue, column_of
from hf_margctrl.shortcuts.cues.spans import TextCue
from hf_margctrl.shortcuts.cues.words import PhraseCue
from hf_margctrl.shortcuts.rules import FEWEST_ROWS, NEARLY_ALL, ROWS_FOR_A_GROUP
from hf_margctrl.shortcuts.sample import Sample

ROWS_VERIFIED = 2000


def can_be_removed(cue: Cue, processor: Any, sample: Sample) -> bool:
    """Whether the model's own processor can hold that, so that the cue is gone in serving too."""
    if isinstance(processor, TableEncoding):
        return isinstance(cue, ColumnCue) and cue.can_be_moved(sample)
    if not (isinstance(cue, TextCue) and cue.replacements() and takes_replacements(processor)):
        return False
    try:
        read = normaliser_for(cue.replacements()).normalize_str
    except Exception:  # tokenizers has its own dialect of patterns, and no narrower class for what it cannot compile
        return False
    texts = (text for row in np.flatnonzero(cue.holds(sample))[:ROWS_VERIFIED] for text in sample.texts[row].values())
    return bool(np.mean([not cue.spans(read(text)) for text in texts] or [True]) >= NEARLY_ALL)


def processor_without(processor: Any, cues: Sequence[Cue]) -> Any:
    if not cues:
        return processor
    if isinstance(processor, TableEncoding):
        return processor.without([str(column_of(cue)) for cue in cues])
    return with_replacements(processor, [replacement for cue in cues for replacement in cue.replacements()])


def donors_of(cues: Sequence[Cue], sample: Sample, n_rows: int, generator: np.random.Generator) -> np.ndarray:
    """Random rows, whose cues then tell nothing of the label. Each value is as likely, so that none is rare."""
    values = [
        found for cue in cues if isinstance(cue, PhraseCue | ColourCue) and (found := cue.values(sample)) is not None
    ]
    kinds = codes_of(*values or [np.zeros(sample.size) if sample.labels is None else sample.labels])
    # A mix that few rows have counts for less, or those few would be everywhere.
    chances = 1 / np.bincount(kinds).clip(min(ROWS_FOR_A_GROUP, sample.size // FEWEST_ROWS))[kinds]
    return generator.choice(sample.size, n_rows, p=chances / chances.sum())


def randomised(cues: Sequence[Cue], sample: Sample, rows: np.ndarray, donors: np.ndarray) -> list[Inputs]:
    """These rows, with their donors' cues in place of their own."""
    edited, given = sample.inputs(rows), sample.inputs(donors)
    for place in np.flatnonzero(go_against(sample, rows, donors)) if sample.is_pairs else ():
        given[place] = given[place] | {CHOSEN: given[place][REJECTED], REJECTED: given[place][CHOSEN]}
    for cue in cues:
        edited = cue.moved(edited, given, sample)
    return edited


def go_against(sample: Sample, rows: np.ndarray, donors: np.ndarray) -> np.ndarray:
    """Which rows become counter-examples. Every second pair of answers takes its donor's with the sides swapped."""
    return (
        np.arange(len(rows)) % 2 == 1 if sample.is_pairs else sample.known_labels[donors] != sample.known_labels[rows]
    )


def weights_with_added_rows(labels: np.ndarray, weights: np.ndarray, is_added: np.ndarray) -> np.ndarray:
    """A class's counter-examples get half of its weight, since they stand for all the rows that training lacks."""
    totals, counts = np.bincount(labels, weights * ~is_added), np.bincount(labels, is_added)
    shared = np.where(is_added, (totals.clip(1) / counts.clip(1))[labels], weights) / 2
    return np.where(counts[labels] > 0, shared, weights)
