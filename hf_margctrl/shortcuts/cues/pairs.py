"""Cues in pairs of texts, which tell the label without any reading of how the two relate."""

import re
from collections.abc import Iterator

import numpy as np

from hf_margctrl.errors import InputError
from hf_margctrl.shortcuts.cues.base import Cue, refuse_unless
from hf_margctrl.shortcuts.sample import Sample
from hf_margctrl.shortcuts.text import words_of

NEGATION = re.compile(
    r"\b(?:no|not|never|nobody|nothing|none|nowhere|neither|nor|cannot)\b|n['\u2019]t\b|[不没沒无無]|ない|ません|ไม่",
    re.I,
)
OVERLAPS = (1.0, 0.9, 0.75, 0.5)


class PairCue(Cue):
    noun = "a relation between the texts"

    def fitted(self, sample: Sample) -> Cue:
        refuse_unless(sample.is_text and len(sample.input_columns) > 1, self, "pairs of texts (see --text_column)")
        return self


class NegationCue(PairCue, stored_as="negation"):
    @classmethod
    def of(cls) -> "NegationCue":
        return cls("word", 'negation in the second text ("no", "not", "never", ...)', "negation")

    def holds(self, sample: Sample) -> np.ndarray:
        return np.array([bool(NEGATION.search(row["text_pair"])) for row in sample.texts], dtype=bool)

    @property
    def spec(self) -> str:
        return "pair:negation"


class OverlapCue(PairCue, stored_as="overlap"):
    share: float
    kinds, form, example = ("word",), "pair", "pair:negation"

    @classmethod
    def of(cls, share: float) -> "OverlapCue":
        amount = "all" if share == 1 else f"at least {100 * share:g}%"
        return cls("word", f"word overlap: {amount} of the second text's words are in the first", "overlap", share)

    @classmethod
    def parse(cls, text: str) -> Cue:
        if text.strip() == "negation":
            return NegationCue.of()
        if (found := re.fullmatch(r"overlap(?:=(\d*\.?\d+))?", text.strip())) and 0 < float(found[1] or 1) <= 1:
            return cls.of(float(found[1] or 1))
        raise InputError(
            f"Cannot read the shortcut 'pair:{text}'. Write pair:negation, pair:overlap or pair:overlap=0.75."
        )

    @classmethod
    def propose(cls, sample: Sample) -> Iterator[Cue]:
        if sample.is_text and sample.input_columns[1:]:
            yield from (NegationCue.of(), *map(cls.of, OVERLAPS))

    def holds(self, sample: Sample) -> np.ndarray:
        return sample.derived(_overlaps) >= self.share

    @property
    def spec(self) -> str:
        return "pair:overlap" + f"={self.share:g}" * (self.share != 1)


def _overlaps(sample: Sample) -> np.ndarray:
    pairs = ([{word for word in words_of(text) if word[0].isalnum()} for text in row.values()] for row in sample.texts)
    return np.array([len(first & second) / max(len(second), 1) for first, second in pairs])
