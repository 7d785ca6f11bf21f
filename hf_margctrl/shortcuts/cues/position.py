"""Which of two answers a judge is shown first."""

from collections.abc import Iterator

import numpy as np

from hf_margctrl.data.columns import ORDER
from hf_margctrl.metrics.sides import CHOSEN, REJECTED
from hf_margctrl.models.classifiers.base import Inputs
from hf_margctrl.shortcuts.cues.answers import AnswerCue
from hf_margctrl.shortcuts.cues.base import Change, Changes, Cue, Edit
from hf_margctrl.shortcuts.predictor import Predictor
from hf_margctrl.shortcuts.sample import Sample


class PositionCue(AnswerCue, stored_as="position"):
    kinds, form, example, noun, quality = ("position",), "position", "position", "position", "first"
    needs_association = "always"  # a judge that errs at random also changes its mind in a swap

    @classmethod
    def parse(cls, text: str) -> Cue:
        return cls("position", "position", "position")

    @classmethod
    def standard(cls, sample: Sample) -> Iterator[Cue]:
        if sample.is_pairs:
            yield cls.parse("")

    def obstacle(self, sample: Sample) -> str | None:
        return None if ORDER in sample.input_columns else "only a judge that reads both answers sees an order"

    def difference(self, pair: Inputs) -> int:
        return (pair.get(ORDER) == CHOSEN) - (pair.get(ORDER) == REJECTED)

    def edits(self, sample: Sample, predictor: Predictor, generator: np.random.Generator) -> list[Edit]:
        def shown_first(side: str) -> Changes:
            return lambda rows: [Change(None, sample.pairs[row] | {ORDER: side}) for row in rows]

        rows = np.flatnonzero(self.values(sample) == CHOSEN)
        swap, keep = shown_first(REJECTED), shown_first(CHOSEN)
        return [Edit("swap the two answers", rows, swap, "keep their order", keep, is_known=True)]
