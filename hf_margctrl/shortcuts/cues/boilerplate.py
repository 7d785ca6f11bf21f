"""What a text's source added to it."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import cast

import numpy as np

from hf_margctrl.shortcuts.cues.base import Change, Cue, Edit, Replacement, donors_for
from hf_margctrl.shortcuts.cues.spans import Occurrence, TextCue, ordinary_words, with_occurrences
from hf_margctrl.shortcuts.cues.words import PatternCue, pattern_around
from hf_margctrl.shortcuts.meaning import reads_as_class, topics_of
from hf_margctrl.shortcuts.predictor import Predictor
from hf_margctrl.shortcuts.rules import FEWEST_ROWS, MOST, REPEATED
from hf_margctrl.shortcuts.sample import Sample
from hf_margctrl.shortcuts.statistics import class_leads
from hf_margctrl.shortcuts.text import MOST_CHARACTERS_READ, TEXT_END, Span, pattern_for, words_of

LINE_START, REST_OF_LINE = r"(?<![^\n])", r"[^\n]*\n"
HEADER = rf"[A-Za-z][\w.-]*:{REST_OF_LINE}(?:[ \t]+\S{REST_OF_LINE})*"
MAIL_HEADER = rf"(?:From|To|Cc|Subject|Date|Sent|Reply-To|Organization):{REST_OF_LINE}"
QUOTE = r"[ \t]*(?:>|\|>|:[ \t>])[^\n]*"
SIGN_OFF = r"(?:(?:Best|Kind|Warm) [Rr]egards|Regards|Sincerely|Best wishes|Cheers),?"
DASH = "[-\u2013\u2014]+"
# They hold in Python's regular expressions, and in those of tokenizers.
PIECES = {
    "headers": rf"\A(?=(?:{HEADER})*{MAIL_HEADER})(?:{HEADER}){{2,}}\r?\n|{LINE_START}(?:{MAIL_HEADER}){{2,}}",
    "datelines": rf"\A(?:[A-Z][A-Z ./'-]{{2,40}}(?:, [A-Za-z. ]{{2,20}})?\([A-Z][\w .]{{1,25}}\)|"
    rf"\(?(?:Reuters|AP|AFP|CNN)\)?) ?{DASH} ",
    "quoted replies": rf"(?<=\n){QUOTE}\n?|\A{QUOTE}\n|{LINE_START}In article <{REST_OF_LINE}|"
    rf"{LINE_START}[^\n]{{0,200}}(?:writes|wrote):[ \t\r]*\n|-{{3,}} ?(?:Original|Forwarded) [Mm]essage[\s\S]*",
    "signatures": rf"(?<=\n)-- ?\r?\n[\s\S]*|(?<=\n){SIGN_OFF}\s*(?:\n[^\n]{{0,60}}){{1,5}}{TEXT_END}|"
    rf"(?i:sent from my \w+(?: \w+)?\.?)\s*{TEXT_END}",
    "markup": r"</?[A-Za-z][A-Za-z0-9]*(?: [^<>\n]{0,300})?/?>|&(?:[a-z]{2,8}|#\d+);",
    "links": r"https?://\S+|(?<![\w.])www\.\S+|(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+",
}
BUILT_IN = "|".join(PIECES.values())
WORDS_IN_A_TEMPLATE, MOST_TEMPLATES = 4, 8


class BoilerplateCue(TextCue, stored_as="boilerplate"):
    """Besides the built-in pieces, it has the `templates` with which many of the rows open or end."""

    templates: tuple[str, ...] = ()
    kinds, form, example, noun = ("boilerplate",), "boilerplate", "boilerplate", "boilerplate"

    @classmethod
    def parse(cls, text: str) -> Cue:
        return cls("boilerplate", "boilerplate", "boilerplate")

    @classmethod
    def standard(cls, sample: Sample) -> Iterator[Cue]:
        if sample.is_text:
            yield cls.parse("").fitted(sample)

    def fitted(self, sample: Sample) -> Cue:
        super().fitted(sample)
        probed = sample.select(sample.rows_to_search(0))
        templates = self.templates or tuple(_templates(probed))
        texts = [
            text[:MOST_CHARACTERS_READ] for row in probed.texts[:: probed.size // 1000 + 1] for text in row.values()
        ]
        seen = [
            title
            for title, pattern in PIECES.items()
            if sum(bool(re.search(pattern, text)) for text in texts) >= FEWEST_ROWS
        ]
        seen += ["repeated openings or endings"] * bool(templates)
        return replace(self, templates=templates, name="boilerplate" + f" ({', '.join(seen)})" * bool(seen))

    def obstacle(self, sample: Sample) -> str | None:
        return None if self.holds(sample).sum() >= FEWEST_ROWS else "next to no row has any"

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        return re.compile("|".join([BUILT_IN, *(f"(?i:{template})" for template in self.templates)]))

    def spans(self, text: str) -> list[Span]:
        return [match.span() for match in self._pattern.finditer(text[:MOST_CHARACTERS_READ])]

    def values(self, sample: Sample) -> None:
        return None

    def alone(self, sample: Sample) -> list[list[str]]:
        pieces = ([text[start:end] for text in row.values() for start, end in self.spans(text)] for row in sample.texts)
        return [words_of(" ".join(found)) or ["none"] for found in pieces]

    def edits(self, sample: Sample, predictor: Predictor, generator: np.random.Generator) -> list[Edit]:
        has_any = self.holds(sample)
        unlike = donors_for(predictor.predictions, generator, False, has_any)
        alike = donors_for(predictor.predictions, generator, True)

        def taken_from(donors: np.ndarray, rows: np.ndarray) -> list[list[Occurrence]]:
            return [self.occurrences(sample.texts[donor]) if donor >= 0 else [] for donor in donors[rows]]

        def swapped(rows: np.ndarray, given: list[list[Occurrence]]) -> list[Change]:
            bare = (self.removed_from(sample.texts[row]) for row in rows)
            return [Change(None, with_occurrences(row, found)) for row, found in zip(bare, given, strict=True)]

        def control(rows: np.ndarray) -> list[Change]:
            pairs = zip(taken_from(alike, rows), taken_from(unlike, rows), strict=True)
            return swapped(
                rows, [same or [ordinary_words(found, sample, generator) for found in other] for same, other in pairs]
            )

        if len(np.unique(predictor.predictions)) < 2:
            alike = sample.every_row
        return [
            Edit(
                "swap the boilerplate with a row of another prediction",
                np.flatnonzero(has_any | (unlike >= 0)),
                lambda rows: swapped(rows, taken_from(unlike, rows)),
                "swap it with a row of the same prediction",
                control,
            )
        ]

    def replacements(self) -> list[Replacement]:
        return [(BUILT_IN, " "), (r" {2,}", " "), (rf"\A\s+|(?<!\s)\s+{TEXT_END}", "")]

    def pieces(self) -> list[Cue]:
        return [replace(self, templates=()), *(PatternCue.of(f"(?i){template}") for template in self.templates)]

    def is_spurious(self, sample: Sample) -> bool:
        return True

    def may_be_a_reason(self, sample: Sample) -> bool:
        return "source" in sample.derived(topics_of)

    @property
    def spec(self) -> str:
        return "boilerplate"


def _templates(sample: Sample) -> Iterator[str]:
    """Not those that are most of their text, or that read as a class, as "I really loved it" does."""
    ends = Counter(tuple(words[side]) for words in sample.words if words[2:] for side in (slice(2), slice(-3, None)))
    known: list[TextCue] = [cast(TextCue, BoilerplateCue.parse(""))]
    for seed, count in ends.most_common(MOST_TEMPLATES):
        if count < max(REPEATED * sample.size, 2 * FEWEST_ROWS):
            return
        cue = pattern_around(list(seed), sample, with_gaps=False)
        has_it, words = cue.holds(sample), words_of(" ".join(cue.readings(sample)))
        length = np.mean([len(sample.words[row]) for row in np.flatnonzero(has_it)] or [0])
        if sum(map(str.isalnum, words)) < WORDS_IN_A_TEMPLATE or len(words) > MOST * length:
            continue
        if any(cue.share_inside(other, sample) > MOST for other in known):
            continue
        known.append(cue)
        leads = None if sample.labels is None else class_leads(has_it, sample.labels)
        classes = range(len(sample.label_names)) if leads is None else [leads.argmax()] * int(leads.max() >= REPEATED)
        labels = np.zeros(sample.size, dtype=int) if sample.labels is None else sample.labels
        if not any(reads_as_class(cue.readings(sample), sample, labels, int(number)) for number in classes):
            yield (
                cue.pattern.removeprefix("(?i)")
                if isinstance(cue, PatternCue)
                else pattern_for(cue.readings(sample)[0])
            )
