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


def merged_in_place(model: Any) -> Any:
    """For an adapter that transformers put into the model itself, as `from_pretrained` and `pipeline` do."""
    from peft.tuners.tuners_utils import BaseTunerLayer
    from peft.utils import ModulesToSaveWrapper

    for name, module in reversed(list(model.named_modules())):
        if isinstance(module, ModulesToSaveWrapper):
            model.set_submodule(name, module.unload_and_optionally_merge_module(True, False, None))
        elif isinstance(module, BaseTunerLayer):
            module.merge()
            model.set_submodule(name, module.get_base_layer())
    # Or transformers would go on saving only the adapter, which is no longer there.
    vars(model).pop("peft_config", None)
    model._hf_peft_config_loaded = False
    return model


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


def length_given_to(pipeline: Any) -> int | None:
    """The `max_length` that a pipeline was made with."""
    return getattr(pipeline, "_preprocess_params", {}).get("max_length")


def onednn_linear(inputs: Any, weight: Any, bias: Any) -> Any:
    """`F.linear`, by the operator that `torch.compile` gives a processor. The weight may be packed."""
    import torch

    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


def packed_for_onednn(weight: Any) -> Any:
    import torch

    return torch.ops.mkldnn._reorder_linear_weight(weight)
