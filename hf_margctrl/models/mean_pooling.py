"""Reading a sentence encoder as its makers do, by the mean of its tokens, in a classifier that stays a stock one.

Transformers' classifiers read the first token. One more block, whose attention is even and whose output swamps what
it is added to, turns that token into the normalised mean of all. So `pipeline()` loads the model with no code of ours.
"""

import copy
import json
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from hf_margctrl.compat import file_if_present
from hf_margctrl.models.pretrained import explaining_failure

POOLING_CONFIG = "1_Pooling/config.json"
GAIN = 30.0  # of the values, and again of their projection. The product still fits in half precision
# By model type: the list of blocks, and in one the values' layer and their projection.
BERT_LAYOUT = ("encoder.layer", "attention.self.value", "attention.output.dense")
LAYOUTS = dict.fromkeys(("bert", "roberta", "xlm-roberta", "camembert"), BERT_LAYOUT) | {
    "distilbert": ("transformer.layer", "attention.v_lin", "attention.out_lin"),
    "mpnet": ("encoder.layer", "attention.attn.v", "attention.attn.o"),
}


def is_mean_pooled(name: str, config: Any) -> bool:
    """Whether the model's folder or repository says so, as sentence-transformers writes it."""
    if config.model_type not in LAYOUTS:
        return False
    with explaining_failure(name):
        path = file_if_present(name, POOLING_CONFIG, None)
    pooling = json.loads(Path(path).read_bytes()) if path else {}
    return bool(pooling.get("pooling_mode_mean_tokens") or pooling.get("pooling_mode") == "mean")


@torch.no_grad()
def pool_by_mean(model: Any) -> list[str]:
    """Change the model, and return the modules after the new block, which must then pass their input through."""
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
    return [f"{model.base_model_prefix}.pooler.dense"] if getattr(model.base_model, "pooler", None) else []


def pooling_block(model: Any) -> str:
    """The name of the block that `pool_by_mean` added."""
    return f"{model.base_model_prefix}.{LAYOUTS[model.config.model_type][0]}.{model.config.num_hidden_layers - 1}"


def _times(gain: float, width: int, inputs: torch.Tensor) -> torch.Tensor:
    """What one of that block's layers computes, without its matrix. `restore_forward` takes this off again."""
    return gain * inputs if gain else inputs.new_zeros(*inputs.shape[:-1], width)
