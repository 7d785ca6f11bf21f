"""Refusing, before any training, a method that FSDP or DeepSpeed would break."""

import logging

from transformers import Trainer

from hf_margctrl.errors import InputError

logger = logging.getLogger(__name__)

WHOLE_MODELS = "Use one whole model in each process (`accelerate launch --multi_gpu`)"


def check_sharding(trainer: Trainer) -> None:
    sharder, title = trainer.sharder, trainer.method.title
    if sharder is None:
        if trainer.args.fsdp and trainer.args.device.type == "cpu":
            logger.warning("FSDP has no effect on the CPU: each process holds the whole model.")
        return
    if trainer.rewrites_head:
        raise InputError(
            f"{title} writes a head of its own into the model, which under {sharder} would be lost. {WHOLE_MODELS}, "
            "or choose a margin loss or GroupDRO."
        )
    if not trainer.has_second_model:
        return
    if sharder == "DeepSpeed" or not trainer.accelerator.is_fsdp2:
        older = "FSDP 1" if sharder == "FSDP" else sharder
        raise InputError(f"{title} trains a second model, which {older} does not allow. {WHOLE_MODELS}, or FSDP 2.")
    if trainer.accelerator.state.fsdp_plugin.cpu_ram_efficient_loading:
        raise InputError(f"{title} needs the initial weights in every process. Turn cpu_ram_efficient_loading off.")
    if getattr(trainer.method_config, "pretrain_epochs", 0):
        raise InputError(
            f"FSDP would shard the biased model that {title} trains first. Give a biased_model that is already "
            "trained, with pretrain_epochs=0."
        )
