"""Confirming a word or a colour: edit it in and out of real rows, and count the predictions that flip."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from hf_margctrl.auditing.classifiers import Inputs
from hf_margctrl.auditing.pushes import Push
from hf_margctrl.auditing.search import LEVEL, UNPROVEN, Finding
from hf_margctrl.cues.edits import edited_images, insert_text, occurrence_in, remove_text
from hf_margctrl.cues.evidence import WORD, Evidence
from hf_margctrl.cues.pictures import ColourCue
from hf_margctrl.cues.words import TextCue
from hf_margctrl.data.values import folded
from hf_margctrl.metrics.intervals import wilson_interval
from hf_margctrl.results.records import Confirmation, EditTrial, Flips

# Each edited row costs a forward pass, and so does its control.
MOST_WORDS, MOST_TEXTS_EDITED = 8, 50
MOST_COLOURS, MOST_IMAGES_EDITED = 1, 30
# As shares of the edited rows, beyond the control's: to keep a cue that goes with mistakes, and to prove one alone.
LEAST_FLIPS, FLIPS_THAT_PROVE = 0.05, 0.2
NO_EFFECT = "editing it changes next to nothing"


@dataclass(frozen=True, kw_only=True)
class Confirmer:
    """Rows are numbered as in the search. Only held-out rows are edited."""

    classify: Callable[[np.ndarray, list[Inputs]], np.ndarray]  # these rows' classes, given these inputs
    inputs_of: Callable[[np.ndarray], pa.Table]
    evidence: Evidence
    labels: np.ndarray
    predictions: np.ndarray
    is_held_out: np.ndarray
    generator: np.random.Generator

    def confirm(self, findings: Sequence[Finding]) -> list[Confirmation | None]:
        """An outcome for the named and the first few findings that can be edited, and None for the others."""
        left = {"word": MOST_WORDS, "cue": MOST_COLOURS}
        outcomes: list[Confirmation | None] = [None] * len(findings)
        for index, finding in enumerate(findings):
            cue, is_open = finding.cue, finding.rival in (None, UNPROVEN)
            if isinstance(cue, TextCue | ColourCue) and is_open and (finding.is_named or left[cue.kind] > 0):
                left[cue.kind] -= 1
                outcomes[index] = self._both_ways(finding, cue)
        return outcomes

    def _both_ways(self, finding: Finding, cue: TextCue | ColourCue) -> Confirmation | None:
        """Give the cue to rows that the model gets right, and under `reverse` take it from those that it pushed."""
        in_class = self.is_held_out & (self.labels == finding.label)
        right = in_class & ~finding.has_cue & (self.predictions == finding.label)
        pushed = in_class & finding.has_cue & (self.predictions == finding.towards)
        partners = (np.flatnonzero(in_class & finding.has_cue), np.flatnonzero(in_class & ~finding.has_cue))
        trials = [
            self._trial(cue, np.flatnonzero(rows), partner, finding.towards, inserts=gives != cue.is_absence)
            for rows, partner, gives in zip((right, pushed), partners, (True, False), strict=True)
            if rows.any()
        ]
        return Confirmation(**trials[0], reverse=trials[1] if len(trials) > 1 else None) if trials else None

    def _trial(
        self, cue: TextCue | ColourCue, rows: np.ndarray, partners: np.ndarray, towards: int, *, inserts: bool
    ) -> EditTrial:
        rows = self.generator.permutation(rows)[: MOST_TEXTS_EDITED if isinstance(cue, TextCue) else MOST_IMAGES_EDITED]
        others = self.inputs_of(self.generator.choice(partners, len(rows))).to_pylist()
        originals = list(zip(self.inputs_of(rows).to_pylist(), others, strict=True))
        if isinstance(cue, TextCue):
            pairs = self._edited_texts(cue, originals, inserts)
            verb = "insert" if inserts else "remove"
            edit, control = f"{verb} {cue.subject.partition(' ')[2]}", f"{verb} as many other words"
        else:
            pairs = [edited_images(cue, row, other, inserts) for row, other in originals]
            edit = f"{'paste in' if inserts else 'paint over'} the {cue.colour} pixels of the {cue.region}"
            control = "give the same pixels their own median colour"
        after = self.classify(rows.repeat(2), [version for pair in pairs for version in pair]).reshape(-1, 2)
        flipped, flipped_by_control = ((after == towards) != (self.predictions[rows, None] == towards)).sum(axis=0)
        return EditTrial(**_counted(edit, flipped, len(rows)), control=_counted(control, flipped_by_control, len(rows)))

    def _edited_texts(
        self, cue: TextCue, originals: list[tuple[Inputs, Inputs]], inserts: bool
    ) -> list[tuple[Inputs, Inputs]]:
        if not inserts:
            return [remove_text(row, cue, self.generator) for row, _ in originals]
        # Control words are drawn as often as they occur, so they are ordinary for this data.
        drawn = self.generator.permutation(self.evidence.n_rows)[:500]
        found = [occurrence_in(partner, cue) for _, partner in originals]
        own = {word for one in found if one for word in WORD.findall(folded(one.text))}
        others = [word for row in drawn for word in self.evidence.words[row] if word not in own] or [""]
        return [
            insert_text(row, one, others, self.generator) if one else (row, row)
            for (row, _), one in zip(originals, found, strict=True)
        ]


def refutes(outcome: Confirmation) -> bool:
    return all(trial.flipped - trial.control.flipped < LEAST_FLIPS * trial.n for trial in outcome.trials)


def proof_by(outcome: Confirmation) -> float | None:
    """The corrected p-value, if the first edit flips so many more rows than its control that it needs no mistakes."""
    n, flipped, by_control = outcome.n, outcome.flipped, outcome.control.flipped
    p_value = MOST_WORDS * Push(*np.array([[2 * n], [n], [flipped + by_control], [flipped]])).p_value()
    return p_value if p_value <= LEVEL and flipped - by_control >= FLIPS_THAT_PROVE * n else None


def _counted(edit: str, flipped: np.ndarray, n_rows: int) -> Flips:
    interval = [float(end) for end in wilson_interval(flipped, np.array(n_rows))]
    return Flips(edit=edit, n=n_rows, flipped=int(flipped), interval=interval)
