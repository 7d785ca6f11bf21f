"""An answer's lists, headings, bold type and emoji."""

import re
from collections.abc import Callable, Iterator

from hf_margctrl.shortcuts.cues.answers import Rewrite, StyleCue
from hf_margctrl.shortcuts.cues.base import Cue
from hf_margctrl.shortcuts.cues.length import FILLERS
from hf_margctrl.shortcuts.sample import Sample
from hf_margctrl.shortcuts.text import joined

CODE = re.compile(r"(```.*?```)", re.DOTALL)  # where these marks mean something else
MARK = re.compile(
    r"(?m)^[ \t]*(?:[-*•]|\d{1,2}[.)]|#{1,6})[ \t]+|\*\*(?=\S)([^\n]+?)\*\*| ?[\u2728\u2705\U0001f300-\U0001faff]"
)
BETWEEN_SENTENCES = re.compile(r"(?<=[.!?])\s+|(?<=[\u3002\uff01\uff1f])|\s*\n\s*")


class FormattingCue(StyleCue, stored_as="formatting"):
    kinds, form, example, noun, quality = ("formatting",), "formatting", "formatting", "formatting", "more formatted"

    @classmethod
    def parse(cls, text: str) -> Cue:
        return cls("formatting", "formatting", "formatting")

    @classmethod
    def standard(cls, sample: Sample) -> Iterator[Cue]:
        if sample.is_pairs:
            yield cls.parse("")

    def amount(self, answer: str) -> int:
        return len(MARK.findall(CODE.sub("", answer)))

    def without(self, answer: str) -> str:
        return _outside_code(answer, lambda prose: MARK.sub(lambda mark: mark[1] or "", prose))

    def put_into(self, answer: str) -> str:
        return _outside_code(answer, _as_list)

    def rewrites(self) -> dict[str, Rewrite]:
        """The other answer grows too, so that length is no part of the edit."""

        def plain(other: str) -> str:
            return joined(self.without(other), FILLERS[0][0])

        def as_list(answer: str, other: str) -> tuple[str, str]:
            return self.put_into(self.without(answer)), plain(other)

        def decorated(answer: str, other: str) -> tuple[str, str]:
            bold = re.sub(r"^\w+", r"**\g<0>**", self.without(answer).lstrip())
            return f"## Answer\n\n{bold} \N{SPARKLES}", plain(other)

        return {"set {} as a list": as_list, "give {} a heading, bold type and an emoji": decorated}


def _outside_code(answer: str, change: Callable[[str], str]) -> str:
    return "".join(part if place % 2 else change(part) for place, part in enumerate(CODE.split(answer)))


def _as_list(prose: str) -> str:
    items = "\n".join(f"- {sentence}" for sentence in BETWEEN_SENTENCES.split(prose.strip()) if sentence)
    return prose.replace(prose.strip(), items, 1)
