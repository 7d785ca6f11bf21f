"""When checkpoints are saved, and telling a whole one from one that a kill cut short."""

import json
import time
from pathlib import Path
from typing import Any

import torch
from transformers import TrainerCallback

from hf_margctrl.errors import InputError
from hf_margctrl.files import write_json

CHECKPOINT_VERSION = 1
MANIFEST_FILE = "manifest.json"
METHOD_STATE_FILE = "method_state.pt"
TRAINER_STATE_FILE = "trainer_state.json"

SHORTEST_SECONDS_BETWEEN_SAVES = 15
TRAINING_TIME_PER_SAVING_TIME = 50
STEPS_BETWEEN_AGREEMENTS = 20


class SaveByTheClock(TrainerCallback):
    """Saves as often as it can while spending about 2% of the time on saving."""

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._due = time.monotonic() + SHORTEST_SECONDS_BETWEEN_SAVES

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._saving_since = time.monotonic()
        due = self._saving_since >= self._due
        if args.world_size > 1:
            if state.global_step % STEPS_BETWEEN_AGREEMENTS:
                return
            agreed = torch.tensor(int(due), device=args.device)
            torch.distributed.broadcast(agreed, src=0)
            due = bool(agreed)
        control.should_save |= due and state.global_step < state.max_steps

    def on_evaluate(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._saving_since = time.monotonic()

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        now = time.monotonic()
        self._due = now + max(
            SHORTEST_SECONDS_BETWEEN_SAVES, TRAINING_TIME_PER_SAVING_TIME * (now - self._saving_since)
        )


class SaveAfterEpochEvaluation(TrainerCallback):
    """A save on an epoch's last step waits for that epoch's evaluation, which a resume would otherwise skip."""

    _waiting = False

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        ends_epoch = float(state.epoch).is_integer() or control.should_training_stop
        if control.should_save and ends_epoch and args.eval_strategy == "epoch":
            control.should_save, self._waiting = False, True

    def on_epoch_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        control.should_save |= self._waiting
        self._waiting = False


def write_manifest(folder: Path) -> None:
    """List what every process has written. `Trainer` then adds its state, and only then deletes older checkpoints."""
    files = [*folder.glob("[!.]*"), *folder.glob("[!.]*/[!.]*")]  # shards lie in folders of their own
    names = [path.relative_to(folder).as_posix() for path in files if path.is_file()]
    sizes = {name: (folder / name).stat().st_size for name in names if name not in (MANIFEST_FILE, TRAINER_STATE_FILE)}
    write_json(folder / MANIFEST_FILE, {"format_version": CHECKPOINT_VERSION, "sizes": sizes})


def is_whole(folder: Path) -> bool:
    try:
        json.loads((folder / TRAINER_STATE_FILE).read_bytes())
        if not (folder / METHOD_STATE_FILE).exists() and not (folder / MANIFEST_FILE).exists():
            return (folder / "optimizer.pt").exists()  # a stock Trainer's
        manifest = json.loads((folder / MANIFEST_FILE).read_bytes())
        whole = all((folder / name).stat().st_size == size for name, size in manifest["sizes"].items())
    except (OSError, ValueError):
        return False
    if manifest["format_version"] > CHECKPOINT_VERSION:
        raise InputError(f"A later release wrote {folder}. Upgrade hf-margctrl to resume from it.")
    return whole


def checkpoints_in(output_dir: str | Path) -> list[Path]:
    """Newest first."""
    folders = [path for path in Path(output_dir).glob("checkpoint-*") if path.name.partition("-")[2].isdigit()]
    return sorted(folders, key=lambda path: -int(path.name.partition("-")[2]))


def last_whole_checkpoint(output_dir: str | Path) -> Path | None:
    return next(filter(is_whole, checkpoints_in(output_dir)), None)
