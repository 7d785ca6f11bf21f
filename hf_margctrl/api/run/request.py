"""What `train` or `repair` was asked for."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hf_margctrl.data.seen import Seen
from hf_margctrl.data.task import Task
from hf_margctrl.results.folder import NewFolderIn
from hf_margctrl.settings.repair import RepairSettings
from hf_margctrl.settings.train import TrainSettings
from hf_margctrl.shortcuts.advisers import Advisers
from hf_margctrl.shortcuts.cues.base import Cue


@dataclass(kw_only=True)
class Request:
    settings: TrainSettings | RepairSettings
    model: Any
    processor: Any
    data: Any
    task: Task
    seen: Seen | None  # by the model that it starts from
    output_dir: Path | NewFolderIn | None
    named: list[Cue] | None  # None asks for a search
    spared: list[Cue]
    added: Task | None  # the counter-examples
    advisers: Advisers
    classifier: Callable[[], Any]  # loads the one that is repaired
    is_typed: bool  # everything was given by name, so a command can repeat it
    started: float
    events_folder: Path | None  # for trackers, where the run has no folder that lasts
