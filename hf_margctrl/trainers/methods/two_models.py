"""What ReBias and its baselines share: a biased side that trains beside the model, and is never saved with it."""

import math
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar, TypeAlias

import torch
from torch import nn
from transformers import SchedulerType, set_seed
from transformers.trainer_utils import SaveStrategy

from hf_margctrl.errors import InputError
from hf_margctrl.losses.margin import class_logits
from hf_margctrl.methods.declaration import MethodConfig, Regime
from hf_margctrl.models.biased import WithFeatures, build_biased_model, n_classes_of, resolve_biased_model
from hf_margctrl.models.heads import logits_of
from hf_margctrl.trainers.base import Batch, GroupTrainer
from hf_margctrl.trainers.methods.companion import Companion
from hf_margctrl.trainers.methods.margin import ERMTrainer
from hf_margctrl.trainers.methods.stages import stage_trainer
from hf_margctrl.trainers.support.features import training_pass, uncompiled
from hf_margctrl.trainers.support.monitor import Monitor

BiasedModels: TypeAlias = str | nn.Module | Sequence[str | nn.Module]


class BiasedSideTrainer(GroupTrainer):
    """Reads the model's features, and logs the parts of the loss. `results.json` keeps them as `training_log`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.monitor = Monitor(self)
        super().__init__(*args, **kwargs)

    @classmethod
    def check_plan(cls, model: nn.Module, method_config: MethodConfig, regime: Regime) -> None:
        if regime == "head":
            raise InputError(
                "This method reads the raw inputs and changes the features, which --freeze_backbone computes only "
                "once. Use --lora instead, or train every layer."
            )

    def before_training(self, resuming: bool) -> None:
        self.monitor = Monitor(self)

    def companion(self, name: str, network: nn.Module) -> Companion:
        config = self.method_config
        return Companion(
            self, name, network, learning_rate=config.biased_learning_rate, max_grad_norm=config.biased_max_grad_norm
        )

    def new_module(self, make: Callable[..., Any], *arguments: Any) -> Any:
        """Drawn from the run's seed, without moving the generator that the model's own training uses."""
        with torch.random.fork_rng(devices=[]):
            # With the very same seed, a network of the model's shape would start as its twin.
            torch.default_generator.manual_seed(self.args.seed + 1)
            return make(*arguments)

    def main_pass(self, model: nn.Module, batch: Batch) -> tuple[Any, torch.Tensor, torch.Tensor]:
        """The model's outputs, and in float32 its logits for each class and what enters its head."""
        outputs, features = training_pass(self.model, model, batch.inputs)
        return outputs, class_logits(logits_of(outputs)), features.float()

    def whole_batch(self, rows: torch.Tensor) -> torch.Tensor:
        """Every process's rows. Processes average their gradients, so each carries its own rows' that many times."""
        n_processes = self.args.world_size
        if n_processes == 1:
            return rows
        local = rows.detach().contiguous()
        parts = list(self.accelerator.gather(local).chunk(n_processes))
        if rows.requires_grad:
            parts[self.args.process_index] = local + n_processes * (rows - local)
        return torch.cat(parts)

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs:
            logs = logs | self.monitor.means()
        super().log(logs, start_time)

    def evaluation_loop(self, *args: Any, **kwargs: Any) -> Any:
        self.monitor.check()
        return super().evaluation_loop(*args, **kwargs)

    def before_checkpoint(self) -> None:
        self.monitor.check()
        super().before_checkpoint()

    def after_training(self) -> None:
        self.monitor.check()

    def describe_run(self) -> dict[str, Any]:
        entries = [entry for entry in self.state.log_history if "loss" in entry]
        log = [{key: value if math.isfinite(value) else None for key, value in entry.items()} for entry in entries]
        return super().describe_run() | {"training_log": log}


class TwoModelTrainer(BiasedSideTrainer):
    """Takes one more argument than `GroupTrainer`.

    biased_model: a name, as in the config, or any classifier that ends in a linear layer and reads the same batches.
    """

    has_second_model = True
    takes_several: ClassVar[bool] = False

    def __init__(self, *args: Any, biased_model: BiasedModels | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        given = self.method_config.biased_model if biased_model is None else biased_model
        self._wanted = _as_list(given, self.takes_several)
        self._build_biased_models()

    @classmethod
    def check_plan(cls, model: nn.Module, method_config: Any, regime: Regime) -> None:
        super().check_plan(model, method_config, regime)
        for name in _as_list(method_config.biased_model, cls.takes_several):
            resolve_biased_model(name, model)

    def _build_biased_models(self) -> None:
        networks = (
            build_biased_model(wanted, self.model) if isinstance(wanted, str) else wanted for wanted in self._wanted
        )
        self.biased_models: list[nn.Module] = self.new_module(list, networks)
        shared = set(self.model.parameters())
        for network in self.biased_models:
            if shared & set(network.parameters()):
                raise InputError("The biased model shares weights with the main model. Give it a network of its own.")
            if n_classes_of(network) != n_classes_of(self.model):
                raise InputError(
                    f"The biased model has {n_classes_of(network)} classes and the main model "
                    f"{n_classes_of(self.model)}. Give both the same."
                )

    def before_training(self, resuming: bool) -> None:
        super().before_training(resuming)
        if self.model_init is not None:
            self._build_biased_models()
        self.biased: list[Companion] = []
        for number, network in enumerate(map(WithFeatures, self.biased_models)):
            if self.method_config.pretrain_epochs and not self.resumed_checkpoint:
                self._pretrain(network, Path(self.args.output_dir, f"_stage_biased_{number}"), resuming)
            self.biased.append(self.companion(f"biased_{number}", network))

    def _pretrain(self, network: nn.Module, folder: Path, resuming: bool) -> None:
        """A run of its own, whose last checkpoint spares a resumed run from repeating it."""
        if not resuming and self.args.should_save:
            shutil.rmtree(folder, ignore_errors=True)
        self.accelerator.wait_for_everyone()
        config = self.method_config
        changes = {
            "output_dir": str(folder),
            "learning_rate": config.biased_learning_rate,
            "max_grad_norm": config.biased_max_grad_norm,
            "lr_scheduler_type": SchedulerType.CONSTANT,
            "save_strategy": SaveStrategy.EPOCH,
            "gradient_checkpointing": False,
        }
        rows, epochs = self.train_rows, config.pretrain_epochs
        stage = stage_trainer(self, "biased model", ERMTrainer, network, rows, epochs, changes)
        stage.balance = self.balance
        with uncompiled():
            stage.train(resume_from_checkpoint=resuming)
        stage.accelerator.unwrap_model(network, keep_fp32_wrapper=False)
        set_seed(self.args.seed)  # what follows must not depend on how much of this had to run


class BiasedTrainer(GroupTrainer):
    """Trains, scores and saves the biased model that ReBias would set against `model`, which is left untouched."""

    method_name = "biased"
    compute_loss = GroupTrainer.compute_loss  # the plain loss: only the model differs

    def __init__(self, model: Any = None, *args: Any, biased_model: BiasedModels | None = None, **kwargs: Any) -> None:
        if model is None:
            raise InputError("BiasedTrainer needs the main model as model, not a model_init.")
        named = getattr(kwargs.get("method_config"), "biased_model", "auto")
        [wanted] = _as_list(named if biased_model is None else biased_model, takes_several=False)
        super().__init__(build_biased_model(wanted, model) if isinstance(wanted, str) else wanted, *args, **kwargs)

    @classmethod
    def check_plan(cls, model: nn.Module, method_config: Any, regime: Regime) -> None:
        if regime != "scratch":
            raise InputError(
                "A biased model alone has no use for a pretrained --model. Train it by name instead: --loss erm with "
                "--model bagnet18 or --model bag-of-words."
            )
        resolve_biased_model(_as_list(method_config.biased_model, takes_several=False)[0], model)


def _as_list(given: BiasedModels, takes_several: bool) -> list[Any]:
    entries: list[Any] = [given] if isinstance(given, nn.Module) else list(given)
    if isinstance(given, str):
        entries = [name.strip() for name in given.split(",")]
    if not entries or (len(entries) > 1 and not takes_several):
        raise InputError(f"Give one biased model, not {len(entries)}. Only ReBias takes several.")
    return entries
