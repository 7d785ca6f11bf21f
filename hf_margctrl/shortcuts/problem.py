"""What a search for cures is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from hf_margctrl.metrics.attributes import Attributes
from hf_margctrl.models.classifiers.base import Inputs
from hf_margctrl.shortcuts.cues.base import Cue
from hf_margctrl.shortcuts.sample import Sample

TRAINING, ADDED, VALIDATION = range(3)  # what a row is for. Added rows are the user's counter-examples


@dataclass(frozen=True, kw_only=True)
class Problem:
    sample: Sample  # the training, added and validation rows in turn
    roles: np.ndarray
    features: Callable[[], np.ndarray]  # of those rows, under the initial model
    # The same for any inputs, read without these cues. None where the model's inputs cannot be made anew.
    features_of: Callable[[list[Inputs], Sequence[Cue]], np.ndarray] | None = None
    can_remove: Callable[[Cue], bool] = lambda cue: False  # from what the saved model reads
    most_tokens: int | None = None  # of a text, that it reads
    named: Sequence[Cue] | None = None  # None asks for a search
    spared: Sequence[Cue] = ()
    groups: Attributes | None = None  # of the validation rows, where they may choose
    n_classes: int
    given_head: np.ndarray | None = None  # for a repair: classes x features, then the bias
    is_labelled: bool = True  # otherwise the labels are the given model's own answers
    fit_bias: bool = True
    by_worst_class: bool = False
    seed: int = 0
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))

    @property
    def labels(self) -> np.ndarray:
        return self.sample.known_labels

    @property
    def is_repair(self) -> bool:
        return self.given_head is not None

    @property
    def has_added_rows(self) -> bool:
        return bool((self.roles == ADDED).any())

    def can_edit(self, cue: Cue) -> bool:
        return bool(self.features_of) and (self.can_remove(cue.pieces()[0]) or cue.can_be_moved(self.sample))
