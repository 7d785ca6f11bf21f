"""What a trainer uploads to the Hub: its own files and no others, with a card that has the group table."""

import logging
import shutil
import tempfile
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from hf_margctrl.errors import InputError
from hf_margctrl.hub.cards import CARD_FILE, write_card
from hf_margctrl.hub.runs import push_run
from hf_margctrl.hub.upload import Destination, open_repository, upload
from hf_margctrl.models.saving import ADAPTER_BASE_CONFIG
from hf_margctrl.results.stored import SplitPredictions, write_results
from hf_margctrl.trainers.compat import HookedTrainer
from hf_margctrl.trainers.support.checkpoints import MANIFEST_FILE, TRAINER_STATE_FILE

logger = logging.getLogger(__name__)

HUB_ARGUMENTS = {"private": "hub_private_repo", "revision": "hub_revision", "token": "hub_token"}
STAGING_FOLDER = ".saving-for-hub"
# The parts of a checkpoint that only a resume needs, and the card that PEFT writes into it.
NOT_THE_MODEL = (".pt", ".pth", ".bin", MANIFEST_FILE, TRAINER_STATE_FILE, CARD_FILE)


def destination_of(arguments: Mapping[str, Any], **choices: Any) -> Destination:
    """Where a run with these training arguments is pushed, unless one of `choices` says otherwise."""
    repo_id = arguments.get("hub_model_id") or Path(arguments["output_dir"]).resolve().name
    given = {name: arguments.get(flag) for name, flag in HUB_ARGUMENTS.items()}
    return Destination(repo_id, **given | {name: value for name, value in choices.items() if value is not None})


class PushesToHub(HookedTrainer):
    """With many processes, call `push_to_hub` and `create_model_card` in all of them: both evaluate."""

    destination: Destination | None = None
    # False where the trainer's model is only a part, such as the head of a frozen backbone, that nobody could load.
    pushes_model_in_progress = True
    _uploader: ThreadPoolExecutor | None = None
    _latest_upload: Future | None = None

    def describe_run(self) -> dict[str, Any]:
        raise NotImplementedError

    def split_predictions(self, dataset: Any) -> SplitPredictions:
        raise NotImplementedError

    def train_sizes(self) -> Any:
        raise NotImplementedError

    def init_hf_repo(self, token: str | None = None, private: bool | None = None) -> None:
        """`Trainer` calls this on construction, so a wrong token is refused before training."""
        self._open(destination_of(vars(self.args), token=token, private=private))

    def create_model_card(self, *args: Any, **kwargs: Any) -> None:
        """Evaluate, then write `results.json` and the card. It takes the arguments of `Trainer`'s."""
        self._write_results_and_card([], self.destination, *args, **kwargs)

    def push_to_hub(
        self,
        commit_message: str | None = "End of training",
        blocking: bool = True,
        token: str | None = None,
        revision: str | None = None,
        private: bool | None = None,
        **kwargs: Any,
    ) -> Any:
        """Save the model in `output_dir`, and upload it with its processor, `results.json` and card."""
        self.callback_handler.on_push_begin(self.args, self.state, self.control)
        self.finish_pushes()
        destination = destination_of(vars(self.args), token=token, revision=revision, private=private)
        # Saving comes first, so that whatever the Hub answers, the model is on disk.
        self._write_results_and_card(self._save_and_list(), destination, **kwargs)
        self._open(destination)
        if not self.is_world_process_zero():
            return None
        job = self._in_background(push_run, Path(self.args.output_dir), self.destination, commit_message or "Upload")
        return job.result() if blocking else job

    def save_without_pushing(self, output_dir: str) -> None:
        super().save_without_pushing(output_dir)
        if self.args.should_save and Path(output_dir, "adapter_config.json").exists():
            self.model.config.to_json_file(Path(output_dir, ADAPTER_BASE_CONFIG))  # an adapter has no label names

    def push_checkpoint(self, folder: Path) -> None:
        """Upload what `hub_strategy` asks for, in the background. A failure does not stop training."""
        busy = self._latest_upload is not None and not self._latest_upload.done()
        strategy = self.args.hub_strategy
        # Under all_checkpoints none may be passed over, since each has a place of its own.
        skipped = busy and not self.args.hub_always_push and strategy != "all_checkpoints"
        place = {"checkpoint": "last-checkpoint", "all_checkpoints": folder.name}.get(strategy)
        if self.destination is None or strategy == "end" or skipped or not (place or self.pushes_model_in_progress):
            return
        self.callback_handler.on_push_begin(self.args, self.state, self.control)
        snapshot = _snapshot(folder)
        paths = _files_in(snapshot)
        files = {f"{place}/{name}": path for name, path in paths.items()} if place else {}
        if self.pushes_model_in_progress:
            files |= {name: path for name, path in paths.items() if not name.endswith(NOT_THE_MODEL)}
        self._in_background(_upload_snapshot, self.destination, files, snapshot, self.state.global_step)

    def finish_pushes(self) -> None:
        if self._uploader:
            self._uploader.shutdown()
            self._uploader = None

    def _in_background(self, work: Any, *arguments: Any) -> Future:
        self._uploader = self._uploader or ThreadPoolExecutor(1)  # one thread keeps the commits in order
        self._latest_upload = self._uploader.submit(work, *arguments)
        return self._latest_upload

    def _open(self, destination: Destination) -> None:
        if self.is_world_process_zero():
            self.destination = open_repository(destination)
            self.hub_model_id = self.destination.repo_id

    def _save_and_list(self) -> list[str]:
        """Saving into an empty folder first tells the model's files from whatever else `output_dir` holds."""
        staging = Path(self.args.output_dir, STAGING_FOLDER)
        if self.args.should_save:
            shutil.rmtree(staging, ignore_errors=True)
        self.save_without_pushing(str(staging))
        if not self.args.should_save:
            return []
        names = sorted(_files_in(staging))
        for name in names:
            (staging.parent / name).parent.mkdir(exist_ok=True)
            (staging / name).replace(staging.parent / name)
        shutil.rmtree(staging)
        return names

    def _write_results_and_card(
        self, files: list[str], destination: Destination | None, *args: Any, **kwargs: Any
    ) -> None:
        evaluated = self.eval_dataset if isinstance(self.eval_dataset, dict) else {"validation": self.eval_dataset}
        splits = {
            name: self.split_predictions(dataset).summary(self.train_sizes())
            for name, dataset in evaluated.items()
            if dataset is not None
        }
        results = _with_card_details(self.describe_run() | {"files": files, "splits": splits}, *args, **kwargs)
        results["card"]["tags"] += getattr(self.model, "model_tags", None) or []
        results["hub"] = destination and destination.record()
        if self.is_world_process_zero():
            folder = Path(self.args.output_dir)
            write_card(folder, write_results(folder, results))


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
        results["model"] |= {
            "name": finetuned_from,
            "hub_id": None if Path(finetuned_from).exists() else finetuned_from,
        }
    if tasks:
        results["model"]["pipeline_tag"] = _as_list(tasks)[0]
    if dataset_tags:
        results["dataset"] |= {"name": _as_list(dataset_tags)[0], "hub_id": _as_list(dataset_tags)[0]}
    if dataset:
        results["dataset"]["name"] = _as_list(dataset)[0]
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


def _upload_snapshot(destination: Destination, files: dict[str, Path], snapshot: Path, step: int) -> None:
    try:
        upload(destination, files, f"Training in progress, step {step}")
    except (InputError, OSError) as error:
        logger.warning("The checkpoint of step %d was not uploaded, and training goes on. %s", step, error)
    finally:
        shutil.rmtree(snapshot, ignore_errors=True)
