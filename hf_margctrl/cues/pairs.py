"""Cues in pairs of texts, which tell the label without any reading of how the two relate."""

import re
from collections.abc import Iterator

import numpy as np

from hf_margctrl.cues.cue import Cue
from hf_margctrl.cues.evidence import WORD, Evidence
from hf_margctrl.data.values import folded
from hf_margctrl.errors import InputError

NEGATION = re.compile(
    r"\b(?:no|not|never|nobody|nothing|none|nowhere|neither|nor|cannot)\b|n['\u2019]t\b|[不没沒无無]|ない|ません|ไม่",
    re.I,
)
OVERLAPS = (1.0, 0.9, 0.75, 0.5)


class PairCue(Cue):
    def holds(self, evidence: Evidence) -> np.ndarray:
        if evidence.pairs is None:
            raise InputError(f"The shortcut ({self.name}) needs pairs of texts. Give --text_column two columns.")
        return self._in_pairs(evidence)

    def _in_pairs(self, evidence: Evidence) -> np.ndarray:
        raise NotImplementedError


class NegationCue(PairCue, stored_as="negation"):
    @classmethod
    def of(cls) -> "NegationCue":
        return cls("word", 'negation in the second text ("no", "not", "never", ...)', "negation")

    def _in_pairs(self, evidence: Evidence) -> np.ndarray:
        return np.array([bool(NEGATION.search(second)) for _, second in evidence.pairs or []], dtype=bool)

    @property
    def spec(self) -> str:
        return "pair:negation"


class OverlapCue(PairCue, stored_as="overlap"):
    share: float

    @classmethod
    def of(cls, share: float) -> "OverlapCue":
        amount = "all" if share == 1 else f"at least {100 * share:g}%"
        return cls("word", f"word overlap: {amount} of the second text's words are in the first", "overlap", share)

    def _in_pairs(self, evidence: Evidence) -> np.ndarray:
        if "overlaps" not in evidence.shared:
            evidence.shared["overlaps"] = np.array([_overlap(*pair) for pair in evidence.pairs or []])
        return evidence.shared["overlaps"] >= self.share

    @property
    def spec(self) -> str:
        return "pair:overlap" + f"={self.share:g}" * (self.share != 1)


def pair_cues(evidence: Evidence) -> Iterator[Cue]:
    if evidence.pairs is not None:
        yield NegationCue.of()
        yield from map(OverlapCue.of, OVERLAPS)


def pair_cue_of(text: str) -> Cue:
    """From what follows `pair:` in a spec."""
    if text == "negation":
        return NegationCue.of()
    if (found := re.fullmatch(r"overlap(?:=(\d*\.?\d+))?", text)) and 0 < float(found[1] or 1) <= 1:
        return OverlapCue.of(float(found[1] or 1))
    raise InputError(f"Cannot read the shortcut 'pair:{text}'. Write pair:negation, pair:overlap or pair:overlap=0.75.")


def _overlap(first: str, second: str) -> float:
    known, words = ({word for word in WORD.findall(folded(text)) if word[0].isalnum()} for text in (first, second))
    return len(words & known) / max(len(words), 1)
