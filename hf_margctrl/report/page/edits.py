"""Real rows beside their edits."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any

from hf_margctrl.data.modalities import MODALITIES
from hf_margctrl.results.records import Shortcut
from hf_margctrl.shortcuts.text import MOST_CHARACTERS_READ

WORDS_KEPT_AROUND, LONGEST_CHANGE = 14, 300


@dataclass(frozen=True)
class Version:
    """A row before or after an edit. Every second piece of a text is what the edit changes."""

    prediction: str
    confidence: float
    pieces: list[str]
    thumbnail: bytes | None = None


def edited_rows(found: Shortcut, kind: str | None) -> Iterator[tuple[str, list[Version]]]:
    """By the row's id. A stored result has no rows to show."""
    for record, rows in zip(found.edits, found.shown, strict=False):
        said = zip(record.predictions, record.confidence, strict=True)
        if kind == "image":
            examples = map(MODALITIES[kind].example, rows)
            yield (
                record.row_id,
                [
                    Version(*answer, [], example.thumbnail if example else None)
                    for answer, example in zip(said, examples, strict=True)
                ],
            )
        else:
            shown = (MODALITIES[kind or "table"].example(row) for row in rows)
            texts = [
                example.text or "" if example else _as_cells(row) for example, row in zip(shown, rows, strict=True)
            ]
            yield (
                record.row_id,
                [Version(*answer, pieces) for answer, pieces in zip(said, _differences(*texts), strict=True)],
            )


def _as_cells(row: dict[str, Any]) -> str:
    return "; ".join(f"{name}: {cell}" for name, cell in row.items())


def _differences(before: str, after: str) -> tuple[list[str], list[str]]:
    old, new = (re.findall(r"\s*\S+|\s+", text[:MOST_CHARACTERS_READ]) for text in (before, after))
    sides: tuple[list[str], list[str]] = [""], [""]
    for tag, *ends in SequenceMatcher(
        None, [word.strip() for word in old], [word.strip() for word in new]
    ).get_opcodes():
        for pieces, words in zip(sides, (old[ends[0] : ends[1]], new[ends[2] : ends[3]]), strict=True):
            if tag != "equal":
                text = "".join(words).lstrip()
                pieces[-1] += "".join(words).removesuffix(text)
                pieces += [text[:LONGEST_CHANGE] + "…" * (len(text) > LONGEST_CHANGE), ""]
            elif len(words) > 2 * WORDS_KEPT_AROUND:
                pieces[-1] += "".join([*words[:WORDS_KEPT_AROUND], " …", *words[-WORDS_KEPT_AROUND:]])
            else:
                pieces[-1] += "".join(words)
    return sides
