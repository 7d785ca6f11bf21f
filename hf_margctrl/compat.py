"""Every use of another library's private names. `trainers/compat.py` has those that only a `Trainer` can override."""

import sys
from typing import Any


def file_if_present(name: str, file: str, revision: str | None) -> str | None:
    """The local path of a file of a model's folder or repository, or None where it has no such file."""
    from transformers.utils import cached_file  # late: a wrong flag is reported before the slow imports

    return cached_file(name, file, revision=revision, _raise_exceptions_for_missing_entries=False)


def drop_stored_implementations(config: Any) -> None:
    """A config.json may name a kernel on the Hub, or flash attention, for which one is fetched in its place."""
    if config._attn_implementation not in (None, "eager", "sdpa"):
        config._attn_implementation = None
    if config._experts_implementation not in (None, "eager", "batched_mm", "grouped_mm"):
        config._experts_implementation = None


def forget_adapter(merged_model: Any) -> None:
    """Or transformers would go on saving only the adapter, which is no longer there."""
    vars(merged_model).pop("peft_config", None)
    merged_model._hf_peft_config_loaded = False


def fingerprint_of(dataset: Any) -> str:
    """The hash that `datasets` keeps of a `Dataset`'s source and transforms."""
    return dataset._fingerprint


def close_progress_bars() -> None:
    if tqdm := sys.modules.get("tqdm"):
        for bar in list(getattr(tqdm.tqdm, "_instances", ())):
            bar.close()


def drop_autocast_wrapper(copied_model: Any) -> None:
    """In a copy of a model, Accelerate's wrapper may still call the original."""
    if vars(copied_model).pop("_original_forward", None):
        del copied_model.forward
