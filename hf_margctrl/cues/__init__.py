"""The `Cue` type, and one file for each kind. Importing a kind registers it. Nothing here imports torch."""

from hf_margctrl.cues import columns, concepts, marks, mixtures, pairs, pictures, ranges, slices, words  # noqa: F401
from hf_margctrl.cues.cue import Cue

__all__ = ["Cue"]
