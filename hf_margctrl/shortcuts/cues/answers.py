"""What the cues of two answers share. A pair's value is the side that has more of the cue."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import ClassVar

import numpy as np

from hf_margctrl.metrics.sides import CHOSEN, REJECTED, SIDES, sides_of, signs_of
from hf_margctrl.models.classifiers.base import Inputs
from hf_margctrl.results.records import Liking
from hf_margctrl.shortcuts.availability import Availability
from hf_margctrl.shortcuts.cues.base import Change, ChoiceCue, Cue, Edit, refuse_unless
from hf_margctrl.shortcuts.predictor import Predictor
from hf_margctrl.shortcuts.rules import LEVEL
from hf_margctrl.shortcuts.sample import Sample
from hf_margctrl.shortcuts.statistics import Crosstabs, sign_test

# From the answer that is to have the cue, and the other, to both as they then are.
Rewrite = Callable[[str, str], tuple[str, str]]


class AnswerCue(ChoiceCue):
    """A subclass says how much of the cue an answer has, and how to give it some without changing what it says."""

    quality: ClassVar[str] = ""  # completes "the answer that is ..."

    def difference(self, pair: Inputs) -> int:
        """Above 0 where the chosen answer has more of it."""
        return self.amount(pair[CHOSEN]) - self.amount(pair[REJECTED])

    def amount(self, answer: str) -> int:
        raise NotImplementedError

    def rewrites(self) -> dict[str, Rewrite]:
        """By what each does to an answer, as in "make {} longer"."""
        return {}

    @property
    def choices(self) -> tuple[str, ...]:
        return SIDES

    def fitted(self, sample: Sample) -> Cue:
        refuse_unless(sample.is_pairs, self, "pairs of answers, in the columns chosen and rejected")
        return self

    def values(self, sample: Sample) -> np.ndarray:
        return sample.derived(_sides, replace(self, name=self.subject, only=None))

    def alternatives(self, sample: Sample) -> Iterator[Cue]:
        return (replace(self, name=f"the {side} answer is {self.quality}", only=side) for side in SIDES)

    def availability(self, sample: Sample, classes: np.ndarray) -> Availability:
        """Of the better rule: to pick the answer with more of it, or that with less. Alike ones count half."""
        agreement = self._agreement(sample, classes)
        agreement *= np.sign(agreement.sum()) or 1
        independent = agreement[one_of_each_unit(sample)]
        p_value = min(1.0, 2 * sign_test(int((independent > 0).sum()), int((independent < 0).sum())))
        # Classes are numbered as they occur, so `chosen` is 0.
        return Availability((agreement <= 0).astype(int), float(1 + agreement.mean()) / 2, 0.5, p_value)

    def liking(self, sample: Sample, predictions: np.ndarray | None) -> Liking | None:
        def share_in(classes: np.ndarray) -> float:
            return float((self._agreement(sample, classes)[differs] > 0).mean())

        if not (differs := signs_of(self.values(sample)) != 0).any():
            return None
        model = None if predictions is None else share_in(predictions)
        return Liking(quality=self.quality, n=int(differs.sum()), model=model, labels=share_in(sample.known_labels))

    def edits(self, sample: Sample, predictor: Predictor, generator: np.random.Generator) -> list[Edit]:
        """The loser gets the cue, and as a control the winner. Where the model shuns the cue, it is the reverse."""
        shuns, rows = self._is_shunned(sample, predictor.predictions), one_of_each_unit(sample, generator)
        roles = ("the winner", "the loser") if shuns else ("the loser", "the winner")

        def given(rewrite: Rewrite, to_winner: bool) -> Callable[[np.ndarray], list[Change]]:
            def change(row: int) -> Change:
                pair, step = sample.pairs[row], 1 if (predictor.predictions[row] == 0) == to_winner else -1
                sides = SIDES[::step]
                return Change(None, pair | dict(zip(sides, rewrite(*(pair[side] for side in sides)), strict=True)))

            return lambda chosen: list(map(change, chosen))

        return [
            Edit(what.format(roles[0]), rows, given(rewrite, shuns), what.format(roles[1]), given(rewrite, not shuns))
            for what, rewrite in self.rewrites().items()
        ]

    def is_spurious(self, sample: Sample) -> bool:
        return True

    @property
    def spec(self) -> str:
        return self.subject

    @property
    def title(self) -> str:
        return self.subject

    def _agreement(self, sample: Sample, classes: np.ndarray) -> np.ndarray:
        """1 where the answer with more of the cue is the one picked, -1 where the other is, and 0 for alike ones."""
        return signs_of(self.values(sample)) * np.where(classes == 1, 1, -1)

    def _is_shunned(self, sample: Sample, predictions: np.ndarray) -> bool:
        """Whether the model is clearly wrong more often where the chosen answer has the cue than where it lacks it."""
        signs, is_wrong = signs_of(self.values(sample)), predictions != 1
        rows = one_of_each_unit(sample)
        rows = rows[signs[rows] != 0]
        tables = Crosstabs.count(np.zeros(len(rows), dtype=int), signs[rows] > 0, is_wrong[rows]) if len(rows) else None
        return bool(tables and tables.p_value() <= LEVEL)


class StyleCue(AnswerCue):
    """One that can be taken out of an answer, and so be randomised."""

    def without(self, answer: str) -> str:
        raise NotImplementedError

    def put_into(self, answer: str) -> str:
        raise NotImplementedError

    def can_be_moved(self, sample: Sample) -> bool:
        return sample.is_pairs

    def moved(self, rows: list[Inputs], donors: list[Inputs], sample: Sample) -> list[Inputs]:
        def like(answer: str, donor: str) -> str:
            return self.put_into(self.without(answer)) if self.amount(donor) else self.without(answer)

        pairs = zip(rows, donors, strict=True)
        return [row | {side: like(row[side], donor[side]) for side in SIDES} for row, donor in pairs]


def one_of_each_unit(sample: Sample, generator: np.random.Generator | None = None) -> np.ndarray:
    """A pair's two orders, and the pairs of one prompt, are no separate evidence."""
    if sample.units is None:
        return sample.every_row
    order = (generator or np.random.default_rng(0)).permutation(sample.size)
    return np.sort(order[np.unique(sample.units[order], return_index=True)[1]])


def _sides(sample: Sample, cue: AnswerCue) -> np.ndarray:
    return sides_of(np.array(list(map(cue.difference, sample.pairs))))
