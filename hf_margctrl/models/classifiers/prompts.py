"""The user's prompt for a generative model, and the words that it may answer with. Nothing here imports torch."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hf_margctrl.data.task import Task
from hf_margctrl.errors import InputError

FIELD = re.compile(r"\{([\w ]+)\}")  # other braces, such as those of JSON, are text
LONGEST_PATH = 256
JUDGE_FIELDS = ("prompt", "first", "second")


@dataclass(frozen=True)
class Prompt:
    template: str
    words: tuple[str, ...]
    classes: tuple[str, ...]  # that the words stand for

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "Prompt | None":
        """From `--prompt`, which is a text or its file, and `--answers`, each a word or WORD=CLASS."""
        template, answers = settings.get("prompt"), settings.get("answers")
        if not (template or answers):
            return None
        if not template or len(answers or ()) < 2:
            raise InputError("A generative model takes both --prompt and two or more --answers, such as A B.")
        if not FIELD.search(template) and len(template) < LONGEST_PATH and Path(template).is_file():
            template = Path(template).read_text(encoding="utf-8-sig").rstrip("\r\n")
        if not FIELD.search(template):
            raise InputError(
                "--prompt is no file, and has no place for a row: {text}, or {prompt}, {first} and {second}."
            )
        words, _, classes = zip(*(str(answer).partition("=") for answer in answers or ()), strict=True)
        return cls(template, words, tuple(name or word for word, name in zip(words, classes, strict=True)))

    @property
    def fields(self) -> list[str]:
        return list(dict.fromkeys(FIELD.findall(self.template)))

    def refuse_unless_it_reads(self, task: Task) -> None:
        needed: Sequence[str]
        known: Sequence[str]
        if task.is_pairs:
            needed, known = JUDGE_FIELDS[1:], JUDGE_FIELDS
        elif task.kind == "text":
            needed = known = ("text",) if self.fields == ["text"] and not task.input_names[1:] else task.input_names
        else:
            raise InputError(f"--prompt is for texts, and {task.name} holds {task.kind} input. Leave it out.")
        if not set(needed) <= set(self.fields) <= set(known):
            places = ", ".join(f"{{{name}}}" for name in known)
            raise InputError(f"For these rows, --prompt takes the places {places}, and it has {self.fields}.")
        if task.is_pairs and len(self.words) != 2:
            raise InputError("A judge has two --answers: the word for the first answer, then that for the second.")

    def fields_of(self, row: Mapping[str, str], input_names: Sequence[str]) -> dict[str, str]:
        return dict(zip(input_names if input_names[1:] else self.fields, row.values(), strict=True))

    def filled(self, fields: Mapping[str, str]) -> str:
        return FIELD.sub(lambda place: fields[place[1]], self.template)
