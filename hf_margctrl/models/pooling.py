"""Reading a sentence encoder as its makers do, in a classifier that stays a stock one.

Transformers' classifiers read the first token. One more block, whose attention is even and whose output swamps what
it is added to, turns that token into the normalised mean of all. So `pipeline()` loads the model with no code of ours.
"""

import copy
import json
import logging
import re
from functools import partial
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import try_to_load_from_cache
from torch import nn
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING

from hf_margctrl.models.pretrained import optional_file

logger = logging.getLogger(__name__)

POOLING_CONFIG = "1_Pooling/config.json"
GAIN = 30.0  # of the values, and again of their projection. The product still fits in half precision
# By model type: the list of blocks, and in one the values' layer and their projection.
BERT_LAYOUT = ("encoder.layer", "attention.self.value", "attention.output.dense")
LAYOUTS = dict.fromkeys(("bert", "roberta", "xlm-roberta", "camembert", "electra", "ernie"), BERT_LAYOUT) | {
    "distilbert": ("transformer.layer", "attention.v_lin", "attention.out_lin"),
    "mpnet": ("encoder.layer", "attention.attn.v", "attention.attn.o"),
}


def pooling_of(name: str, config: Any, revision: str | None) -> str | None:
    """`mean`, `cls`, `lasttoken` or another, if the model's files say so as sentence-transformers writes it."""
    if not (path := optional_file(name, POOLING_CONFIG, revision)):
        is_known = Path(name).exists() or try_to_load_from_cache(name, POOLING_CONFIG, revision=revision) is not None
        if is_known or not holds_pooling(config, "mean"):
            return None
        logger.warning("Without the Hub, how %s is pooled cannot be looked up. It is taken to be by the mean.", name)
        return "mean"
    stored = json.loads(Path(path).read_bytes())
    modes = stored.get("pooling_mode") or [key for key, is_on in stored.items() if is_on is True and "_mode_" in key]
    modes = [modes] if isinstance(modes, str) else modes
    return "+".join(re.sub(r"^pooling_mode_|_tokens?$", "", mode) for mode in modes) or None


def holds_pooling(config: Any, pooling: str | None) -> bool:
    """Whether a stock classifier of this architecture can read the model so."""
    if pooling == "mean":
        return config.model_type in LAYOUTS or hasattr(config, "classifier_pooling")
    is_decoder = config.model_type not in LAYOUTS and type(config) in MODEL_FOR_CAUSAL_LM_MAPPING
    return pooling in (None, "lasttoken" if is_decoder else "cls")


def pool(model: Any, pooling: str | None) -> list[str]:
    """Change the model, and return the modules behind its pooling, which must then pass their input through."""
    if adds_block(model.config, pooling):
        _add_pooling_block(model)
    poolers = [name for name, module in model.named_modules() if ".pooler" in name and isinstance(module, nn.Linear)]
    return poolers if pooling in ("mean", "cls") else []


def adds_block(config: Any, pooling: str | None) -> bool:
    return pooling == "mean" and config.model_type in LAYOUTS


@torch.no_grad()
def _add_pooling_block(model: Any) -> None:
    blocks_name, *kept = LAYOUTS[model.config.model_type]
    blocks = model.base_model.get_submodule(blocks_name)
    block = copy.deepcopy(blocks[-1], {id(model.config): model.config})
    for name, module in block.named_modules():
        if isinstance(module, nn.LayerNorm):
            module.reset_parameters()
        elif isinstance(module, nn.Linear):
            module.weight.copy_(GAIN * torch.eye(*module.weight.shape) * (name in kept))
            module.bias.zero_()
            is_inner = module.out_features != model.config.hidden_size  # so that only a layer of zeros reads it
            vars(module)["forward"] = partial(_times, GAIN * (name in kept), 1 if is_inner else module.out_features)
    blocks.append(block)
    model.config.num_hidden_layers = len(blocks)


def layers_for_first_token(model: Any) -> list[nn.Linear]:
    """Those after the last attention of a stock classifier, which reads nothing but the first token from them."""
    is_stock = type(model).__module__.startswith("transformers.") and hasattr(model, "classifier")
    if not (
        is_stock and type(model).__name__.endswith("SequenceClassification") and model.config.model_type in LAYOUTS
    ):
        return []
    last = model.base_model.get_submodule(LAYOUTS[model.config.model_type][0])[-1]
    return [layer for layer in last.modules() if isinstance(layer, nn.Linear)][-3:]


def pooling_block(model: Any) -> str:
    """The name of the block that `pool` added."""
    return f"{model.base_model_prefix}.{LAYOUTS[model.config.model_type][0]}.{model.config.num_hidden_layers - 1}"


def _times(gain: float, width: int, inputs: torch.Tensor) -> torch.Tensor:
    """What one of that block's layers computes, without its matrix. `restore_forward` takes this off again."""
    return gain * inputs if gain else inputs.new_zeros(*inputs.shape[:-1], width)
