"""The image half of CLIP or SigLIP as a timm model, which reads the makers' own embedding.

Transformers' classifiers for these average the patches instead, and leave out the class token or the attention pool.
"""

import copy
import re
from typing import Any

import torch
from transformers import AutoModel, TimmWrapperConfig, TimmWrapperForImageClassification

from hf_margctrl.models.pretrained import read_model

ARCHITECTURES = {"clip_vision_model": "vit_base_patch16_clip_224", "siglip_vision_model": "vit_base_patch16_siglip_224"}
ACTIVATIONS = {"gelu_pytorch_tanh": "gelu_tanh"}
# In order, from transformers' names to timm's.
RENAMED = {
    "^vision_model.": "",
    "embeddings.patch_embedding": "patch_embed.proj",
    "embeddings.position_embedding.weight": "pos_embed",
    "embeddings.class_embedding": "cls_token",
    "pre_layrnorm": "norm_pre",
    "post_layernorm": "norm",
    "encoder.layers": "blocks",
    "layer_?norm": "norm",
    "self_attn": "attn",
    "^head.(attention.)?": "attn_pool.",
    "out_proj": "proj",
    "probe": "latent",
}


def is_tower(config: Any) -> bool:
    """Of a checkpoint that was trained against texts. A classifier's weights have got used to their average."""
    is_classifier = any("Classification" in name for name in config.architectures or [])
    has_own_pool = getattr(_vision(config), "vision_use_head", True)
    return _vision(config).model_type in ARCHITECTURES and has_own_pool and not is_classifier


def timm_config_of(config: Any, processor: Any) -> Any:
    vision = _vision(config)
    shape = {
        "img_size": vision.image_size,
        "patch_size": vision.patch_size,
        "embed_dim": vision.hidden_size,
        "depth": vision.num_hidden_layers,
        "num_heads": vision.num_attention_heads,
        "mlp_ratio": (vision.intermediate_size + 0.5) / vision.hidden_size,  # timm rounds the product down
        "act_layer": ACTIVATIONS.get(vision.hidden_act, vision.hidden_act),
    }
    preprocessing = {
        "input_size": [3, vision.image_size, vision.image_size],
        "fixed_input_size": True,
        "interpolation": "bilinear" if processor.resample == 2 else "bicubic",
        "crop_pct": 1.0,
        "crop_mode": "center" if getattr(processor, "do_center_crop", False) else "squash",
        "mean": list(processor.image_mean),
        "std": list(processor.image_std),
    }
    return TimmWrapperConfig(
        architecture=ARCHITECTURES[vision.model_type], model_args=shape, pretrained_cfg=preprocessing
    )


def read_tower(name: str, source_config: Any, config: Any, revision: str | None) -> Any:
    source, _ = read_model(AutoModel, name, source_config, revision=revision)
    weights = {}
    for key, weight in getattr(source, "vision_model", source).state_dict().items():
        for old, new in RENAMED.items():
            key = re.sub(old, new, key)
        weights[key] = weight
    model = TimmWrapperForImageClassification(copy.deepcopy(config))
    state = model.timm_model.state_dict()
    for key in state.keys() - {"head.weight", "head.bias"}:
        state[key] = _weight(key, weights).reshape(state[key].shape)
    model.timm_model.load_state_dict(state)
    return model.eval()


def _weight(key: str, weights: dict[str, torch.Tensor]) -> torch.Tensor:
    """The two libraries join queries, keys and values in other ways."""
    if ".qkv." in key:
        return torch.cat([weights[key.replace("qkv", f"{part}_proj")] for part in "qkv"])
    if pool := re.fullmatch(r"attn_pool\.(q|kv)\.(\w+)", key):
        queries, *others = weights[f"attn_pool.in_proj_{pool[2]}"].chunk(3)
        return queries if pool[1] == "q" else torch.cat(others)
    return weights[key]


def _vision(config: Any) -> Any:
    return getattr(config, "vision_config", config)
