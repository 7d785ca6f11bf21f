"""What a trainer uploads to the Hub: its own files and no others, with a card that has the group table."""

import logging
import math
import shutil
import tempfile
import time
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from transformers import Trainer

from hf_margctrl.errors import InputError
from hf_margctrl.models.adapters import base_of
from hf_margctrl.report.hub.cards import write_card
from hf_margctrl.report.hub.limits import limiting_response
from hf_margctrl.report.hub.runs import push_run
from hf_margctrl.report.hub.upload import Destination, try_repository, upload
from hf_margctrl.results.stored import CARD_FILE, RESULTS_FILE, write_results
from hf_margctrl.results.written import note_written, set_aside_users_files
from hf_margctrl.trainers.support.checkpoints import MANIFEST_FILE, TRAINER_STATE_FILE

logger = logging.getLogger(__name__)

HUB_ARGUMENTS = {"private": "hub_private_repo", "revision": "hub_revision", "token": "hub_token"}
# The Hub allows about 128 commits an hour, for which several runs and the finished model must have room.
SECONDS_BETWEEN_COMMITS = 120
STAGING_FOLDER = ".saving-for-hub"
# The parts of a checkpoint that only a resume needs, and the card that PEFT writes into it.
NOT_THE_MODEL = (".pt", ".pth", ".bin", MANIFEST_FILE, TRAINER_STATE_FILE, CARD_FILE)


def destination_of(arguments: Mapping[str, Any], **choices: Any) -> Destination:
    """Where a run with these training arguments is pushed, unless one of `choices` says otherwise."""
    repo_id = arguments.get("hub_model_id") or Path(arguments["output_dir"]).resolve().name
    given = {name: arguments.get(flag) for name, flag in HUB_ARGUMENTS.items()}
    return Destination(repo_id, **given | {name: value for name, value in choices.items() if value is not None})


@dataclass(frozen=True)
class Snapshot:
    """A checkpoint that waits for its upload."""

    folder: Path
    step: int
    place: str | None  # its folder in the repository
    files: dict[str, Path]  # by their names there


class HubPusher:
    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer
        self.destination: Destination | None = None
        self._uploader: ThreadPoolExecutor | None = None
        self._checkpoint_upload: Future | None = None
        self._waiting: list[Snapshot] = []
        self._next_commit = -math.inf

    def open(self, destination: Destination) -> None:
        if self.trainer.is_world_process_zero():
            self.destination = try_repository(destination, base_of(self.trainer.model))
            self.trainer.hub_model_id = (self.destination or destination).repo_id

    def push(self, destination: Destination, message: str, blocking: bool, card: dict[str, Any]) -> Any:
        self._announce()
        # Saving comes first, so that whatever the Hub answers, and however late, the model is on disk.
        self.write_card(self._save_and_list(), destination, **card)
        if not self.trainer.is_world_process_zero():
            return None
        self.finish(waits=True)
        job = self._in_background(push_run, Path(self.trainer.args.output_dir), destination, message)
        return job.result() if blocking else job

    def push_checkpoint(self, folder: Path) -> None:
        """Upload what `hub_strategy` asks for, in the background. A failure does not stop training.

        Checkpoints that come in quick succession wait for a later one, or for the end of training, and share a commit.
        """
        strategy = self.trainer.args.hub_strategy
        place = {"checkpoint": "last-checkpoint", "all_checkpoints": folder.name}.get(strategy)
        with_model = self.trainer.pushes_model_in_progress
        if self.destination is None or strategy == "end" or not (place or with_model):
            return
        self._announce()
        snapshot = _snapshot(folder)
        paths = _files_in(snapshot)
        files = {f"{place}/{name}": path for name, path in paths.items()} if place else {}
        if with_model:
            files |= {name: path for name, path in paths.items() if not name.endswith(NOT_THE_MODEL)}
        self._waiting.append(Snapshot(snapshot, self.trainer.state.global_step, place, files))
        self._gather_waiting()
        if self._checkpoint_upload is None and time.monotonic() >= self._next_commit:
            self._next_commit = time.monotonic() + SECONDS_BETWEEN_COMMITS
            self._checkpoint_upload = self._in_background(_upload_snapshots, self.destination, self._waiting, False)
            self._waiting = []

    def finish(self, waits: bool = False) -> None:
        """Wait for the uploads that have begun, and send what is left.

        Only for a saved model it `waits` out a limit.
        """
        if self._uploader:
            self._uploader.shutdown()
            self._uploader = None
        self._gather_waiting()
        if self._waiting and self.destination:
            self._waiting = _upload_snapshots(self.destination, self._waiting, waits)

    def _gather_waiting(self) -> None:
        """Take back what a rate limit turned away, and keep only the latest snapshot for each place."""
        if self._checkpoint_upload and self._checkpoint_upload.done():
            ended, self._checkpoint_upload = self._checkpoint_upload, None
            self._waiting = [*([] if ended.exception() else ended.result()), *self._waiting]
        latest = list({snapshot.place: snapshot for snapshot in self._waiting}.values())
        _remove([snapshot for snapshot in self._waiting if snapshot not in latest])
        self._waiting = latest

    def _announce(self) -> None:
        self.trainer.callback_handler.on_push_begin(self.trainer.args, self.trainer.state, self.trainer.control)

    def _in_background(self, work: Any, *arguments: Any) -> Future:
        self._uploader = self._uploader or ThreadPoolExecutor(1)  # one thread keeps the commits in order
        return self._uploader.submit(work, *arguments)

    def _save_and_list(self) -> list[str]:
        """Saving into an empty folder first tells the model's files from whatever else `output_dir` holds."""
        staging = Path(self.trainer.args.output_dir, STAGING_FOLDER)
        if self.trainer.args.should_save:
            shutil.rmtree(staging, ignore_errors=True)
        self.trainer.save_without_pushing(str(staging))
        if not self.trainer.args.should_save:
            return []
        names = sorted(_files_in(staging))
        for name in names:
            (staging.parent / name).parent.mkdir(exist_ok=True)
            (staging / name).replace(staging.parent / name)
        shutil.rmtree(staging)
        return names

    def write_card(self, files: list[str], destination: Destination | None, *args: Any, **kwargs: Any) -> None:
        splits = {
            name: self.trainer.split_predictions(dataset).summary(self.trainer.train_sizes())
            for name, dataset in self.trainer.grouped_data.evaluated.items()
        }
        results = _with_card_details(self.trainer.describe_run() | {"files": files, "splits": splits}, *args, **kwargs)
        results["card"]["tags"] += getattr(self.trainer.model, "model_tags", None) or []
        results["hub"] = destination and destination.record()
        if self.trainer.is_world_process_zero():
            set_aside_users_files(folder := Path(self.trainer.args.output_dir), [RESULTS_FILE, CARD_FILE])
            write_card(folder, write_results(folder, results))
            note_written(folder, [CARD_FILE, *files])


def _with_card_details(
    results: dict[str, Any],
    language: str | None = None,
    license: str | None = None,
    tags: str | list[str] | None = None,
    model_name: str | None = None,
    finetuned_from: str | None = None,
    tasks: str | list[str] | None = None,
    dataset_tags: str | list[str] | None = None,
    dataset: str | list[str] | None = None,
    dataset_args: str | list[str] | None = None,
) -> dict[str, Any]:
    """`results` with the arguments of `Trainer.create_model_card` in their places."""
    results["card"] = {"language": language, "license": license, "tags": _as_list(tags), "model_name": model_name}
    if finetuned_from:
        hub_id = None if Path(finetuned_from).exists() else finetuned_from
        results["model"] |= {"name": finetuned_from, "hub_id": hub_id}
    if tasks:
        results["model"]["pipeline_tag"] = _as_list(tasks)[0]
    if dataset_tags:
        results["dataset"] |= {"name": _as_list(dataset_tags)[0], "hub_id": _as_list(dataset_tags)[0]}
    if dataset:
        results["dataset"]["name"] = results["card"]["dataset"] = _as_list(dataset)[0]
    if dataset_args:
        results["settings"] = {**results.get("settings", {}), "dataset_config": _as_list(dataset_args)[0]}
    return results


def _as_list(value: str | list[str] | None) -> list[str]:
    return [value] if isinstance(value, str) else list(value or [])


def _files_in(folder: Path) -> dict[str, Path]:
    return {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}


def _snapshot(folder: Path) -> Path:
    """Links to a checkpoint's files, which outlive its deletion under `save_total_limit`."""
    snapshot = Path(tempfile.mkdtemp(prefix=".saving-", dir=folder.parent))
    for name, path in _files_in(folder).items():
        (snapshot / name).parent.mkdir(parents=True, exist_ok=True)
        try:
            (snapshot / name).hardlink_to(path)
        except OSError:
            shutil.copyfile(path, snapshot / name)
    return snapshot


def _upload_snapshots(destination: Destination, snapshots: list[Snapshot], waits: bool) -> list[Snapshot]:
    """Commit them together. Returns those that a rate limit turned away, to be sent later."""
    files = {name: path for snapshot in snapshots for name, path in snapshot.files.items()}
    step = snapshots[-1].step
    try:
        upload(destination, files, f"Training in progress, step {step}", waits)
    except (InputError, OSError) as error:
        if not waits and limiting_response(error) is not None:
            logger.warning("The checkpoint of step %d waits for a later upload. %s", step, error)
            return snapshots
        logger.warning("The checkpoint of step %d was not uploaded, and training goes on. %s", step, error)
    _remove(snapshots)
    return []


def _remove(snapshots: list[Snapshot]) -> None:
    for snapshot in snapshots:
        shutil.rmtree(snapshot.folder, ignore_errors=True)
