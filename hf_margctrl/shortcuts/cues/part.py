"""One text of a pair, seen without the other."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hf_margctrl.data.columns import find_column
from hf_margctrl.metrics.folds import codes_of
from hf_margctrl.models.classifiers.base import Inputs
from hf_margctrl.shortcuts.cues.base import Cue, Edit, refuse_unless
from hf_margctrl.shortcuts.meaning import topics_of
from hf_margctrl.shortcuts.predictor import Predictor
from hf_margctrl.shortcuts.sample import Sample
from hf_margctrl.shortcuts.text import words_of


class PartCue(Cue, stored_as="part"):
    part: str  # as the user calls the column
    column: str = ""  # its key among a row's inputs
    kinds, form, example, noun = ("part",), "part", "part:hypothesis", "one part of a pair"
    needs_association = "always"

    @classmethod
    def parse(cls, text: str) -> Cue:
        return cls("part", f"the {text.strip()} alone", f"part {text.strip()}", text.strip())

    @classmethod
    def standard(cls, sample: Sample) -> Iterator[Cue]:
        if sample.is_text and sample.input_columns[1:]:
            yield from (cls.parse(name).fitted(sample) for name in sample.input_names)

    def fitted(self, sample: Sample) -> Cue:
        refuse_unless(sample.is_text and len(sample.input_columns) > 1, self, "pairs of texts (see --text_column)")
        name = find_column(sample.input_names, self.part, "input column in the shortcut")
        return replace(self.parse(name), column=sample.input_columns[list(sample.input_names).index(name)])  # type: ignore[call-arg]

    def values(self, sample: Sample) -> None:
        return None

    def alternatives(self, sample: Sample) -> Iterator[Cue]:
        return iter(())

    def alone(self, sample: Sample) -> list[list[str]]:
        return [words_of(row[self.column]) for row in sample.texts]

    def isolated(self, row: Inputs) -> Inputs:
        return {column: text * (column == self.column) for column, text in row.items()}

    def moved(self, rows: list[Inputs], donors: list[Inputs], sample: Sample) -> list[Inputs]:
        """That changes the label, so it is a test and no cure."""
        return [row | {self.column: donor[self.column]} for row, donor in zip(rows, donors, strict=True)]

    def edits(self, sample: Sample, predictor: Predictor, generator: np.random.Generator) -> list[Edit]:
        """Any swap breaks the pair. To a model that relates the two texts, it does not matter where one came from."""
        classes = predictor.predictions if sample.labels is None else sample.labels
        is_telling = self.availability(sample, classes).guesses == codes_of(classes)
        is_telling &= classes == predictor.predictions
        return self.swaps(
            sample,
            predictor,
            generator,
            f"the {self.part}",
            is_telling if len(np.unique(classes[is_telling])) > 1 else None,
        )

    def is_spurious(self, sample: Sample) -> bool:
        return True

    def may_be_a_reason(self, sample: Sample) -> bool:
        """A review's body alone may well decide its class."""
        return "relation" not in sample.derived(topics_of)

    @property
    def spec(self) -> str:
        return f"part:{self.part}"

    @property
    def title(self) -> str:
        return self.name
