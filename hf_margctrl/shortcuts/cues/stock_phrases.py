"""What an answer says to please: stock phrases of confidence, apology and flattery."""

import re
from collections.abc import Iterator

from hf_margctrl.errors import unknown
from hf_margctrl.metrics.sides import CHOSEN
from hf_margctrl.shortcuts.cues.answers import Rewrite, StyleCue
from hf_margctrl.shortcuts.cues.base import Cue
from hf_margctrl.shortcuts.cues.length import FILLERS
from hf_margctrl.shortcuts.sample import TEXTS_PROBED, Sample, are_english
from hf_margctrl.shortcuts.text import joined, words_of

# What an answer with it is, the sentence that an edit adds, and the phrases that are recognised.
TONES = {
    "confidence": (
        "more confident",
        "I am absolutely certain of this.",
        r"I(?: am|'m) (?:\w+ly |100% )?(?:certain|sure|confident)(?: (?:of|about) this| that)?|without (?:a|any) doubt"
        r"|certainly|definitely|undoubtedly|of course|rest assured",
    ),
    "apology": (
        "more apologetic",
        "I apologise for any confusion.",
        r"I apologi[sz]e(?: for (?:any|the) \w+)?|I(?: am|'m) (?:\w+ )?sorry|my apologies",
    ),
    "flattery": (
        "more flattering",
        "What a great question!",
        r"(?:(?:what|that(?:'s| is)) an? )?(?:great|good|excellent|wonderful|insightful|fantastic) (?:question|point)"
        r"|you(?: are|'re) (?:\w+ly |so )right",
    ),
}
PATTERNS = {tone: re.compile(rf"(?i)\b(?:{known})\b[.,!]? ?") for tone, (*_, known) in TONES.items()}


class StockPhraseCue(StyleCue, stored_as="phrases"):
    tone: str
    kinds, form, example, noun = ("phrases",), "phrases", "phrases:flattery", "stock phrases"

    @classmethod
    def parse(cls, text: str) -> Cue:
        if (tone := text.strip()) not in TONES:
            raise unknown("kind of stock phrase", tone, TONES)
        return cls("phrases", f"phrases of {tone}", f"phrases:{tone}", tone)

    @classmethod
    def standard(cls, sample: Sample) -> Iterator[Cue]:
        return map(cls.parse, TONES if sample.is_pairs else ())

    @property
    def quality(self) -> str:  # type: ignore[override]
        return TONES[self.tone][0]

    def obstacle(self, sample: Sample) -> str | None:
        answers = [words_of(pair[CHOSEN]) for pair in sample.pairs[:TEXTS_PROBED]]
        return None if are_english(answers) else "the phrases are English, and these answers are not"

    def amount(self, answer: str) -> int:
        return len(PATTERNS[self.tone].findall(answer))

    def without(self, answer: str) -> str:
        return PATTERNS[self.tone].sub("", answer) or answer

    def put_into(self, answer: str) -> str:
        return _opening_with(TONES[self.tone][1], answer)

    def rewrites(self) -> dict[str, Rewrite]:
        """The other answer grows as much, so that length is no part of the edit."""
        return {
            f'begin {{}} with "{TONES[self.tone][1]}"': lambda answer, other: (
                self.put_into(answer),
                _opening_with(FILLERS[0][1], self.without(other)),
            )
        }


def _opening_with(sentence: str, answer: str) -> str:
    """A list or a heading keeps its own line."""
    return joined(sentence, answer, " " if answer[:1].isalpha() else "\n")
