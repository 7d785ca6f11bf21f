"""Every use of a private name of `transformers.Trainer`, each handed to a hook or a part of our own."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import datasets
import torch
from safetensors import safe_open
from transformers import Trainer, TrainingArguments

from hf_margctrl.errors import TrainingDiverged
from hf_margctrl.files import give_usual_permissions
from hf_margctrl.models.inference import cheapest_order
from hf_margctrl.models.saving import ADAPTER_BASE_CONFIG
from hf_margctrl.trainers.support.checkpoints import METHOD_STATE_FILE, TRAINER_STATE_FILE, write_manifest
from hf_margctrl.trainers.support.grouped_data import GroupedData
from hf_margctrl.trainers.support.pushing import HubPusher
from hf_margctrl.trainers.support.sampling import EpochSampler
from hf_margctrl.trainers.support.selection import changing_tensors
from hf_margctrl.trainers.support.streams import is_stream
from hf_margctrl.trainers.support.user_data import ExampleInputs, WithoutColumns, has_transform

logger = logging.getLogger(__name__)


def use_one_gpu(arguments: TrainingArguments, *, quietly: bool = False) -> None:
    """`Trainer` would use `DataParallel`, which multiplies the batch, and breaks timm's models and features' hooks."""
    if (n_gpus := arguments.n_gpu) > 1:
        arguments._n_gpu = 1
        if not quietly:
            logger.warning(
                "Using one of the %d GPUs. To use them all, start with `accelerate launch --num_processes %d`.",
                *[n_gpus] * 2,
            )


def mark_as_unprepared(model: Any) -> None:
    """For a copied or unwrapped model, to which Accelerate would else give no mixed precision or shared gradients."""
    vars(model).pop("_is_accelerate_prepared", None)


def own_shard(tensor: Any) -> torch.Tensor:
    return tensor.to_local() if hasattr(tensor, "to_local") else tensor


def already_collated(batch: Any) -> Any:
    return batch


class HookedTrainer(Trainer):
    args: TrainingArguments
    group_columns: list[str]
    grouped_data: GroupedData
    is_saved_afterwards = False
    hub_pusher: HubPusher
    checkpointed: dict[str, Any]  # objects with `state_dict` and `load_state_dict`, saved in each checkpoint by name
    _loading_rows = False

    @property
    def sharder(self) -> str | None:
        """The name of what splits the weights or the optimiser's state among processes."""
        return "FSDP" if self.is_fsdp_enabled else "DeepSpeed" if self.is_deepspeed_enabled else None

    def training_sampler(self) -> EpochSampler | None:
        """None leaves the order of training rows to `Trainer`."""
        return self.grouped_data.sampler()

    def before_checkpoint(self) -> None:
        are_finite = [own_shard(tensor).isfinite().all().cpu() for tensor in changing_tensors(self.model).values()]
        faults = (~torch.stack(are_finite)).sum()
        # All processes must stop together, though the fault may lie in the shard of one.
        if self.accelerator.reduce(faults.to(self.args.device), "sum") if self.sharder else faults:
            raise self.divergence("the weights are not finite")

    def divergence(self, cause: str) -> TrainingDiverged:
        return TrainingDiverged(
            f"Training diverged by step {self.state.global_step}: {cause}. Earlier checkpoints are kept. Lower the "
            "learning rate, clip gradients with max_grad_norm, or use bf16 or float32 rather than fp16."
        )

    def save_without_pushing(self, output_dir: str) -> None:
        # `Trainer` pickles its arguments into training_args.bin, token and all.
        with _replaced(self.args, hub_token=None):
            super().save_model(output_dir, _internal_call=True)
        if self.args.should_save and Path(output_dir, "adapter_config.json").exists() and hasattr(self.model, "config"):
            self.model.config.to_json_file(Path(output_dir, ADAPTER_BASE_CONFIG))  # an adapter has no label names
        if self.args.should_save:
            give_usual_permissions(Path(output_dir))

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        self.save_without_pushing(output_dir or self.args.output_dir)
        if self.args.push_to_hub and not _internal_call:
            self.push_to_hub(commit_message="Model save")

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        self.hub_pusher.push_checkpoint(Path(checkpoint_folder))

    def _finish_current_push(self) -> None:
        # Other processes would give up waiting, and a command saves its model only after training.
        self.hub_pusher.finish(waits=self.args.world_size == 1 and not self.is_saved_afterwards)

    def example_inputs(self, dataset: Any) -> ExampleInputs:
        """Batches as `Trainer` would make them, except that a lazy transform keeps the columns that it reads."""
        collator = super()._get_collator_with_removed_columns(self.data_collator)
        if isinstance(dataset, datasets.Dataset) and not has_transform(dataset):
            dataset = self._remove_unused_columns(dataset)
        return ExampleInputs(dataset, WithoutColumns(collator, self.group_columns))

    def apply_trial_arguments(self, trial: Any) -> None:
        self._hp_search_setup(trial)

    def on_device(self, inputs: dict[str, Any]) -> dict[str, Any]:
        return self._prepare_inputs(inputs)

    @property
    def total_batch_size(self) -> int:
        """Rows in one forward pass, over all processes."""
        split_batches = self.args.accelerator_config.split_batches
        return self._train_batch_size * (1 if split_batches else self.args.world_size)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        """With persistent workers, `Trainer` would answer for any dataset with the first one's loader."""
        is_own = eval_dataset is None or isinstance(eval_dataset, str) or eval_dataset is self.eval_dataset
        with _replaced(self.args, dataloader_persistent_workers=is_own and self.args.dataloader_persistent_workers):
            return super().get_eval_dataloader(eval_dataset)

    def _get_dataloader(
        self,
        dataset: Any,
        description: str,
        batch_size: int,
        sampler_fn: Callable[[Any], Any] | None = None,
        is_training: bool = False,
        dataloader_key: str | None = None,
    ) -> Any:
        sampler: Any = self.training_sampler() if is_training else None
        if is_training and is_stream(dataset) and sampler is None and not self.grouped_data.uses_training_groups:
            return super()._get_dataloader(dataset, description, batch_size, sampler_fn, is_training, dataloader_key)
        rows: Any = self.grouped_data.rows_of(dataset, training=is_training)
        if sampler is not None:
            self.pop_callback(EpochSampler)
            self.add_callback(sampler)
        elif is_training:
            sampler = sampler_fn and sampler_fn(rows.inputs.dataset if is_stream(dataset) else dataset)
        elif rows.lengths is not None and self.compute_metrics is None and description == "Evaluation":
            sampler = cheapest_order(rows).tolist()
        # Dropping the last batch of an evaluation could drop a whole small group.
        drop_last = is_training and self.args.dataloader_drop_last
        with _replaced(self, _loading_rows=True), _replaced(self.args, dataloader_drop_last=drop_last):
            return super()._get_dataloader(
                rows, description, batch_size, lambda _: sampler, is_training, dataloader_key
            )

    def _get_collator_with_removed_columns(self, data_collator: Any, description: str | None = None) -> Any:
        if self._loading_rows:
            return already_collated
        return WithoutColumns(
            super()._get_collator_with_removed_columns(data_collator, description), self.group_columns
        )

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        self.before_checkpoint()
        if self.args.should_save:
            # A checkpoint that is being written again must not look whole meanwhile.
            folder = Path(self._get_output_dir(trial), f"checkpoint-{self.state.global_step}")
            (folder / TRAINER_STATE_FILE).unlink(missing_ok=True)
        super()._save_checkpoint(model, trial)

    def _save_rng_state(self, output_dir: str) -> None:
        """The last thing that every process writes into a checkpoint."""
        super()._save_rng_state(output_dir)
        folder = Path(output_dir)
        state = {name: owner.state_dict() for name, owner in self.checkpointed.items()}
        if self.args.should_save:
            torch.save({"method": state, "renamed_weights": self._renamed_weights(folder)}, folder / METHOD_STATE_FILE)
        self.accelerator.wait_for_everyone()
        if self.args.should_save:
            write_manifest(folder)

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        super()._load_optimizer_and_scheduler(checkpoint)
        if checkpoint and (stored := self._load_method_file(Path(checkpoint))):
            for name in self.checkpointed.keys() & stored["method"].keys():
                self.checkpointed[name].load_state_dict(stored["method"][name])

    def _load_best_model(self) -> None:
        super()._load_best_model()
        self._load_method_file(Path(self.state.best_model_checkpoint))

    def _run_epoch(self, *args: Any, **kwargs: Any) -> None:
        # A resumed checkpoint may be the one at which training had already stopped.
        out_of_patience = self.state.global_step > 0 and getattr(
            self.checkpointed.get("best"), "out_of_patience", False
        )
        if out_of_patience or 0 < self.state.max_steps <= self.state.global_step:
            self.control.should_training_stop = True
        else:
            super()._run_epoch(*args, **kwargs)

    def _renamed_weights(self, folder: Path) -> dict[str, torch.Tensor]:
        """Some architectures save weights under older names, which `Trainer` then silently fails to load."""
        if not (folder / "model.safetensors").exists() or self.sharder:
            return {}
        with safe_open(folder / "model.safetensors", "pt") as file:
            saved = set(file.keys())
        tensors = changing_tensors(self.model)
        return {name: tensors[name] for name in tensors if not {name, name.removeprefix("timm_model.")} & saved}

    def _load_method_file(self, folder: Path) -> dict[str, Any] | None:
        if not (folder / METHOD_STATE_FILE).exists():
            return None
        stored = torch.load(folder / METHOD_STATE_FILE, map_location="cpu", weights_only=True)
        if stored["renamed_weights"]:
            self.model.load_state_dict(stored["renamed_weights"], strict=False)
        return stored


@contextmanager
def _replaced(owner: Any, **values: Any) -> Iterator[None]:
    before = {name: getattr(owner, name) for name in values}
    vars(owner).update(values)
    try:
        yield
    finally:
        vars(owner).update(before)
