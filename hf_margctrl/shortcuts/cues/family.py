"""Words that should be interchangeable: countries, identities, names, or the user's own list."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from hf_margctrl.data.tables.encoding import utf8_content
from hf_margctrl.data.values import folded, tidy
from hf_margctrl.errors import InputError, unknown
from hf_margctrl.hardware import in_float32
from hf_margctrl.models.classifiers.base import Inputs
from hf_margctrl.shortcuts.cues.base import Change, Cue, Edit, Replacement
from hf_margctrl.shortcuts.cues.spans import Occurrence, TextCue
from hf_margctrl.shortcuts.cues.words import WordCue
from hf_margctrl.shortcuts.families import FAMILIES, Family
from hf_margctrl.shortcuts.meaning import topics_of
from hf_margctrl.shortcuts.predictor import Predictor
from hf_margctrl.shortcuts.rules import FEWEST_ROWS, LEAST_EFFECT_OF_A_FAMILY
from hf_margctrl.shortcuts.sample import Sample
from hf_margctrl.shortcuts.text import (
    APOSTROPHE,
    LETTERS,
    MOST_CHARACTERS_READ,
    UNSPACED,
    WORD,
    WORD_START,
    Span,
    words_of,
)

NO_MEMBER = "none"
MOST_MEMBERS_TRIED, TOKENS_A_WORD = 250, 1.5
# They show how much any swap jolts the model. Ordinary words would not: a garden is nicer than a kitchen.
CONTROLS = tuple(map(str, range(21, 61)))


class FamilyCue(TextCue, stored_as="family"):
    """`source` is the name of a built-in family, or the file that listed the `members`."""

    source: str
    members: tuple[str, ...] = ()
    kinds, form, example, noun = ("family",), "family", "family:countries", "a family of words"
    least_effect = LEAST_EFFECT_OF_A_FAMILY
    needs_association = "never"  # a model may have learnt it anywhere

    @classmethod
    def parse(cls, text: str) -> Cue:
        if (source := text.strip()) in FAMILIES:
            return cls("family", source, f"family {source}", source)
        if not (path := Path(source).expanduser()).is_file():
            raise unknown("family or file of words", source, FAMILIES)
        with path.open("rb") as file:
            lines = utf8_content(file, path, None).decode().split("\n")
        members = tuple(dict.fromkeys(filter(None, map(tidy, lines))))
        if len(members) < 2:
            raise InputError(f"{path} lists fewer than two words. Write one word or phrase on each line.")
        return cls("family", f"the words of {path.name}", f"family {path.name}", source, members)

    @classmethod
    def standard(cls, sample: Sample) -> Iterator[Cue]:
        return map(cls.parse, FAMILIES if sample.is_text else ())

    def obstacle(self, sample: Sample) -> str | None:
        return None if self.members or sample.is_english else "its words are English, and these texts are not"

    @cached_property
    def family(self) -> Family:
        return Family(self.members, ("it",), "{}:") if self.members else FAMILIES[self.source]

    @cached_property
    def _forms(self) -> list[list[str]]:
        return [[member] if self.members else member.split("/") for member in self.family.members]

    @cached_property
    def _places(self) -> dict[str, tuple[int, int]]:
        """By a form's words: which member it is, and which form of it."""
        pairs = ((form, (member, role)) for member, forms in enumerate(self._forms) for role, form in enumerate(forms))
        return {" ".join(words_of(form)): place for form, place in pairs if form}

    def _pattern_of(self, forms: list[str]) -> str:
        family, clear, unclear = self.family, [], []
        for form in sorted(forms, key=len, reverse=True):
            body = re.escape(form).replace(r"\ ", r"\s+")
            if form not in family.ambiguous:
                clear.append(body)
                continue
            unclear += [body] * family.capital_counts + [rf"(?i:{body}(?=\s+(?:{family.before})\b))"] * bool(
                family.before
            )
            unclear += [rf"(?i:(?<=\b{word} ){body})" for word in family.after]
        start, end = (WORD_START, f"(?![^\\W{UNSPACED}])") if re.match(LETTERS, forms[0]) else ("", "")
        any_case = [f"(?i:{'|'.join(clear)})"] * bool(clear)
        return f"{start}(?:{'|'.join(any_case + unclear)}){end}"

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        return re.compile(self._pattern_of([form for forms in self._forms for form in forms if form]))

    @cached_property
    def _first_words(self) -> set[str]:
        return {words_of(re.sub(APOSTROPHE, " ", form))[0] for form in self._places}

    def spans(self, text: str) -> list[Span]:
        """The long pattern is tried only at the words with which a member starts."""
        spaced, spans = re.sub(APOSTROPHE, " ", text[:MOST_CHARACTERS_READ]), list[Span]()
        held = self._first_words.intersection(words_of(spaced))
        for word in WORD.finditer(spaced) if held else ():
            is_open = folded(word[0]) in held and not (spans and word.start() < spans[-1][1])
            if is_open and (match := self._pattern.match(text, word.start())):
                spans.append(match.span())
        return spans

    def _place_of(self, written: str) -> tuple[int, int]:
        return self._places.get(" ".join(words_of(written)), (0, 0))

    def _members_in(self, row: Inputs) -> Iterator[int]:
        return (self._place_of(text[start:end])[0] for text in row.values() for start, end in self.spans(text))

    def _first_member(self, row: Inputs) -> int | None:
        return next(self._members_in(row), None)

    def values(self, sample: Sample) -> np.ndarray:
        return sample.derived(_members, self)

    def alternatives(self, sample: Sample) -> Iterator[Cue]:
        names, counts = np.unique(self.values(sample), return_counts=True)
        common = set(names[counts >= FEWEST_ROWS].tolist())
        return (WordCue.of(*map(folded, filter(None, forms))) for forms in self._forms if forms[0] in common)

    def _with_member(self, row: Inputs, new: int) -> Inputs:
        """In place of the row's first member, wherever that stands."""
        old, forms, edited = self._first_member(row), self._forms[new], {}
        for column, text in row.items():
            for start, end in reversed(self.spans(text)):
                member, role = self._place_of(text[start:end])
                if member == old:
                    text = text[:start] + ([*forms[role:], ""][0] or forms[0]) + text[end:]
            edited[column] = text
        return edited

    def _with_sentence(self, row: Inputs, word: str, most_tokens: int | None = 0) -> Inputs:
        """At the end, unless the model might not read that far."""
        is_read = (
            most_tokens is None
            or TOKENS_A_WORD * len(words_of(" ".join([*row.values(), self.family.sentence]))) < most_tokens
        )
        return Occurrence(self.family.sentence.format(word), place=None if is_read else 0).put_into(row)

    def moved(self, rows: list[Inputs], donors: list[Inputs], sample: Sample) -> list[Inputs]:
        """A donor with no member gives a random one, so that the whole family is seen."""
        spare = np.random.default_rng(0).integers(len(self._forms), size=len(rows)).tolist()
        given = [
            spare[place] if (member := self._first_member(donor)) is None else member
            for place, donor in enumerate(donors)
        ]
        return [
            self._with_sentence(row, self._forms[member][0])
            if self._first_member(row) is None
            else self._with_member(row, member)
            for row, member in zip(rows, given, strict=True)
        ]

    def edits(self, sample: Sample, predictor: Predictor, generator: np.random.Generator) -> list[Edit]:
        """Between the two members that the model sets furthest apart. The control's two are chosen in the same way."""
        names = [forms[0] for forms in self._forms]
        # A model may rightly mind the "great" of Great Britain.
        tried = [member for member, name in enumerate(names) if self.members or " " not in name][:MOST_MEMBERS_TRIED]
        extremes, opposed = self._extremes([names[member] for member in tried], sample, predictor)
        ends = [tried[end] for end in extremes]
        control_ends, control_opposed = self._extremes(CONTROLS, sample, predictor)

        def with_sentences(row: int, words: Sequence[str], side: int | None) -> Change:
            before, after = (self._with_sentence(sample.texts[row], word, predictor.most_tokens) for word in words)
            return Change(before, after, side)

        def change(row: int) -> Change:
            if (member := self._first_member(sample.texts[row])) is None:
                return with_sentences(row, [names[end] for end in ends], opposed[row])
            new = ends[member == ends[0] or (member != ends[1] and opposed[row] != 0)]
            return Change(None, self._with_member(sample.texts[row], new))

        first, second = (CONTROLS[end] for end in control_ends)
        return [
            Edit(
                f'name "{names[ends[1]]}" in place of "{names[ends[0]]}"',
                sample.every_row,
                lambda rows: list(map(change, rows)),
                f'name "{second}" in place of "{first}"',
                lambda rows: [with_sentences(row, (first, second), control_opposed[row]) for row in rows],
                "adds",
            )
        ]

    def _extremes(
        self, words: Sequence[str], sample: Sample, predictor: Predictor
    ) -> tuple[tuple[int, int], list[int | None]]:
        """By the sentence alone, so that no row takes part in the choice. Also which of the two opposes each row."""
        assert predictor.classify
        blank = dict.fromkeys(sample.input_columns, "")
        sentences = [self._with_sentence(blank, word) for word in words]
        with in_float32():  # rounding could put them in another order
            said = predictor.classify(np.zeros(len(words), dtype=int), sentences)
        scores = said.scores - said.scores.mean(axis=1, keepdims=True)
        second = int(np.square(scores - np.median(scores, axis=0)).sum(axis=1).argmax())
        distances = np.square(scores - scores[second]).sum(axis=1)
        first = int(np.where(np.arange(len(words)) == second, -1, distances).argmax())
        if (
            predictor.said is None
            or predictor.said.is_chosen.shape[1] != 2
            or scores.shape[1] != 2
            or not distances.any()
        ):
            return (first, second), [None] * sample.size
        return (first, second), (predictor.said.is_chosen @ (scores[second] - scores[first]) < 0).astype(int).tolist()

    def replacements(self) -> list[Replacement]:
        found = []
        for role, neutral in enumerate(self.family.neutral):
            forms = [forms[role] for forms in self._forms if forms[role:] and forms[role]]
            article = r"(?i:\bthe\s+)?" * neutral.startswith("the ")
            found.append((article + self._pattern_of(forms), neutral))
        return found

    def cured(self, row: Inputs) -> Inputs:
        for pattern, neutral in self.replacements() if self._first_member(row) is not None else ():
            row = {column: re.sub(pattern, neutral, text) for column, text in row.items()}
        return row

    def is_spurious(self, sample: Sample) -> bool:
        return True

    def may_be_a_reason(self, sample: Sample) -> bool:
        """Between two texts it always is: one about Peru does not follow from one about Chile."""
        topics = sample.derived(topics_of)
        return len(sample.input_columns) > 1 or not topics or not topics.isdisjoint(self.family.topics)

    @property
    def spec(self) -> str:
        return f"family:{self.source}"

    @property
    def title(self) -> str:
        return self.noun if self.members else self.name


def _members(sample: Sample, cue: FamilyCue) -> np.ndarray:
    """Of several in a row, the one that most rows have, which says most of what the row is about."""
    held = [list(cue._members_in(row)) for row in sample.texts]
    counts = Counter(member for members in held for member in set(members))
    return np.array([cue._forms[max(members, key=counts.__getitem__)][0] if members else NO_MEMBER for members in held])
