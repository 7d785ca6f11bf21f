"""What a run was asked for, besides its plan."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hf_margctrl.data.seen import Seen
from hf_margctrl.settings.thresholds import ThresholdSettings
from hf_margctrl.shortcuts.cues.base import Cue
from hf_margctrl.shortcuts.sample import Sample


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    named: Sequence[Cue] | None  # None asks `auto` and `repair` to search
    spared: Sequence[Cue]
    samples: Mapping[str, Sample]  # by split, with any counter-examples
    deciding: ThresholdSettings
    patience: int | None = None
    tune_threshold: bool = False
    may_remove: bool = True  # a cue from what the model reads
    resume_from: str | bool = False
    events_folder: Path | None = None  # for TensorBoard
    thresholds: Mapping[str, float] = field(default_factory=dict)  # of the given model, and the target that they met
    target_fpr: float | None = None
    seen: Seen | None = None  # by the model that it starts from, and among the counter-examples
