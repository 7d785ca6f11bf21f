"""The `Cue` type, and one file for each kind. Nothing here imports torch."""

from hf_margctrl.cues import columns, mixtures, pictures, ranges, slices, words  # noqa: F401 - registers every kind
from hf_margctrl.cues.cue import Cue

__all__ = ["Cue"]
