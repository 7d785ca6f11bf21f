"""Putting words or a colour into an input, or taking it out. Each edit comes with a control of the same size."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from PIL import Image

from hf_margctrl.cues.cue import Cue
from hf_margctrl.cues.evidence import WORD
from hf_margctrl.cues.pictures import ColourCue
from hf_margctrl.cues.words import Span, TextCue
from hf_margctrl.data.modalities.decoding import open_reduced

FIRST_WORDS = 30  # an insertion stays among these, where truncation cannot cut it off
LONGEST_SIDE, LONGEST_SIDE_DEALT = 768, 384  # every training row is dealt, and kept in memory

Inputs = dict[str, Any]
Texts = dict[str, str]  # one row's: its text, and the second of a pair


@dataclass(frozen=True)
class Occurrence:
    """A cue as one row has it. A greeting or a signature put anywhere else would not be the same cue."""

    text: str
    column: str
    place: Literal["start", "inside", "end"]


def is_editable(cue: Cue) -> bool:
    return isinstance(cue, TextCue | ColourCue)


def taken_out(row: Inputs, cue: Cue, plain: Inputs, generator: np.random.Generator) -> Inputs:
    """The row without the cue. `plain` is one that never had it."""
    if isinstance(cue, TextCue):
        return remove_text(row, cue, generator)[0]
    assert isinstance(cue, ColourCue)
    pixels, without = _pixels_of(LONGEST_SIDE_DEALT, row, plain)
    return _as_inputs(remove_colour(pixels, without, cue)[0], "JPEG")


def dealt_text(row: Texts, cue: TextCue, donor: Texts, generator: np.random.Generator) -> Texts:
    """The row with the donor's occurrence of the cue, if it has one, in place of its own."""
    plain, found = remove_text(row, cue, generator)[0], occurrence_in(donor, cue)
    return insert_text(plain, found, [""], generator)[0] if found else plain


def dealt_colour(row: Inputs, cue: ColourCue, marked: Inputs, plain: Inputs, has_it: bool) -> Inputs:
    """Every row that is left without the mark is painted over where one would be, or the paint would be a cue."""
    pixels, with_mark, without = _pixels_of(LONGEST_SIDE_DEALT, row, marked, plain)
    pixels, mask = remove_colour(pixels, without, cue)[0], cue.pixels_in(with_mark)
    return _as_inputs(insert_colour(pixels, with_mark, cue)[0] if has_it else _painted(pixels, mask, without), "JPEG")


def occurrence_in(row: Texts, cue: TextCue) -> Occurrence | None:
    for column, text in row.items():
        for start, end in cue.spans(text):
            if end > start:
                opens, closes = (not any(map(str.isalnum, side)) for side in (text[:start], text[end:]))
                return Occurrence(text[start:end], column, "start" if opens else "end" if closes else "inside")
    return None


def insert_text(
    row: Texts, found: Occurrence, others: Sequence[str], generator: np.random.Generator
) -> tuple[Texts, Texts]:
    """The row with `found` in it, and with as many words of `others` there instead."""
    text = row[found.column]
    starts = [match.start() for match in WORD.finditer(text)][:FIRST_WORDS] or [0]
    place = {"start": 0, "end": len(text), "inside": starts[generator.integers(len(starts))]}[found.place]
    before, after = text[:place] + " " * bool(text[:place][-1:].strip()), " " * (place < len(text)) + text[place:]
    control = " ".join(others[index] for index in generator.integers(len(others), size=len(WORD.findall(found.text))))
    return row | {found.column: before + found.text + after}, row | {found.column: before + control + after}


def remove_text(row: Texts, cue: TextCue, generator: np.random.Generator) -> tuple[Texts, Texts]:
    """The row without the cue, and without as many of its other words."""
    edited, control = {}, {}
    for column, text in row.items():
        own, words = cue.spans(text), [match.span() for match in WORD.finditer(text)]
        others = [word for word in words if not any(start < word[1] and word[0] < end for start, end in own)]
        chosen = np.sort(generator.permutation(len(others))[: len(words) - len(others)])
        edited[column], control[column] = (
            without_spans(text, own),
            without_spans(text, [others[index] for index in chosen]),
        )
    return edited, control


def without_spans(text: str, spans: Sequence[Span]) -> str:
    for start, end in reversed(spans):
        before, after = text[:start], text[end:]
        text = before + (after.removeprefix(" ") if not before or before.endswith(" ") else after)
    return text.rstrip() if spans else text


def edited_images(cue: ColourCue, row: Inputs, partner: Inputs, inserts: bool) -> tuple[Inputs, Inputs]:
    pixels, others = _pixels_of(LONGEST_SIDE, row, partner)
    edited, control = (insert_colour if inserts else remove_colour)(pixels, others, cue)
    return _as_inputs(edited, "BMP"), _as_inputs(control, "BMP")


def _pixels_of(longest: int, *rows: Inputs) -> list[np.ndarray]:
    """All at the size of the first."""
    image, *others = (open_reduced(row["image"]["bytes"] or row["image"]["path"], longest)[0] for row in rows)
    image.thumbnail((longest, longest))
    return [np.asarray(one.resize(image.size, Image.Resampling.NEAREST)) for one in (image, *others)]


def _as_inputs(pixels: np.ndarray, file_format: str) -> Inputs:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, file_format, quality=95, subsampling=0)
    return {"image": {"bytes": file.getvalue(), "path": None}}


def insert_colour(pixels: np.ndarray, donor: np.ndarray, cue: ColourCue) -> tuple[np.ndarray, np.ndarray]:
    """The image with the donor's pixels of that colour, and with the same pixels merely flattened."""
    mask = cue.pixels_in(donor)
    return np.where(mask[..., None], donor, pixels), _painted(pixels, mask, pixels)


def remove_colour(pixels: np.ndarray, plain: np.ndarray, cue: ColourCue) -> tuple[np.ndarray, np.ndarray]:
    """The image with that colour painted over, in what an image without it has there, and with it merely flattened."""
    mask = cue.pixels_in(pixels)
    return _painted(pixels, mask, plain), _painted(pixels, mask, pixels)


def _painted(pixels: np.ndarray, mask: np.ndarray, palette: np.ndarray) -> np.ndarray:
    painted = pixels.copy()
    if mask.any():
        painted[mask] = np.median(palette[mask], axis=0)
    return painted
