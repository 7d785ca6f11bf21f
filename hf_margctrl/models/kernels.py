"""Keeping transformers from fetching GPU kernels, which are code, from the Hub, unless the user asks for them."""

import os
from typing import Any

import torch
from transformers.utils import ENV_VARS_TRUE_VALUES

from hf_margctrl.compat import drop_stored_implementations
from hf_margctrl.errors import InputError

SWITCH = "USE_HUB_KERNELS"  # transformers' own, which it takes for on where it is not set
# On a GPU these architectures and quantisations fetch a kernel whatever `use_kernels` says.
ALWAYS_FETCHING = ("mra", "yoso", "eetq", "fbgemm_fp8", "fp8", "metal", "mxfp4", "nvfp4")


def kernels_are_wanted() -> bool:
    return os.environ.get(SWITCH, "").upper() in ENV_VARS_TRUE_VALUES


def kernel_options(config: Any) -> dict[str, Any]:
    """For `from_pretrained`. The config is among them, since a stored one may name a kernel of its own."""
    if kernels_are_wanted():
        return {"config": config}
    quantisation = getattr(config, "quantization_config", None)
    kinds = (config.model_type, quantisation.get("quant_method") if isinstance(quantisation, dict) else None)
    if (fetching := [kind for kind in kinds if kind in ALWAYS_FETCHING]) and torch.accelerator.is_available():
        raise InputError(f"On a GPU, a {fetching[0]} model fetches code from the Hub. To allow that, set {SWITCH}=1.")
    drop_stored_implementations(config)
    return {"config": config, "use_kernels": False}


def drop_kernels(model: Any) -> None:
    """A model that was loaded with kernels would fetch more as it moves to a GPU or starts to train."""
    if not kernels_are_wanted():
        for module in model.modules():
            if getattr(module, "use_kernels", False) and hasattr(module, "set_use_kernels"):
                module.set_use_kernels(False)
