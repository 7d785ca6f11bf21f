"""Putting a word or a colour into an input, or taking it out. Each edit comes with a control of the same size."""

from collections.abc import Sequence

import numpy as np

from hf_margctrl.cues.evidence import WORD
from hf_margctrl.cues.pictures import ColourCue

FIRST_WORDS = 30  # an insertion stays among these, where truncation cannot cut it off


def insert_word(text: str, word: str, others: Sequence[str], generator: np.random.Generator) -> tuple[str, str]:
    """The text with `word` at a random place, and with one of `others` there instead."""
    starts = [match.start() for match in WORD.finditer(text)][:FIRST_WORDS] or [0]
    place, other = starts[generator.integers(len(starts))], others[int(generator.integers(len(others)))]
    before = text[:place] + " " * bool(text[:place][-1:].strip())
    return f"{before}{word} {text[place:]}", f"{before}{other} {text[place:]}"


def remove_word(text: str, word: str, generator: np.random.Generator) -> tuple[str, str]:
    """The text without `word`, and without as many of its other words."""
    matches = list(WORD.finditer(text))
    own = [match.span() for match in matches if match[0].lower() == word]
    others = [match.span() for match in matches if match[0].lower() != word]
    chosen = np.sort(generator.permutation(len(others))[: len(own)])
    return _without(text, own), _without(text, [others[index] for index in chosen])


def _without(text: str, spans: Sequence[tuple[int, int]]) -> str:
    for start, end in reversed(spans):
        before, after = text[:start], text[end:]
        text = before + (after.removeprefix(" ") if not before or before.endswith(" ") else after)
    return text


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
