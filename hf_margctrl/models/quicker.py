"""`--speed fast`: a smaller stock model, so that what is saved gives the run's predictions wherever it is loaded."""

import copy
from dataclasses import dataclass, replace
from typing import Any

from torch import nn

from hf_margctrl.data.modalities import Modality
from hf_margctrl.data.modalities.image_batches import ImagePreprocessing
from hf_margctrl.models.building import Blueprint
from hf_margctrl.models.pooling import LAYOUTS

# A closer crop gives the subject back some of the detail that a smaller image takes from it.
SHARE_OF_THE_SIDE, SHARE_OF_THE_CROP = 5 / 8, 10 / 13
SMALLEST_SIDE, SIDE_STEP = 96, 16
BLOCKS_FOR_ONE_KEPT, FEWEST_BLOCKS = 3, 2


@dataclass(kw_only=True)
class Shortened(Blueprint):
    """A text encoder with only some of its blocks."""

    kept: list[int]

    def build(self) -> tuple[nn.Module, list[str]]:
        model: Any
        model, fresh_modules = super().build()
        blocks = model.base_model.get_submodule(LAYOUTS[self.config.model_type][0])
        for number in sorted(set(range(len(blocks))) - set(self.kept), reverse=True):
            del blocks[number]
        model.config.num_hidden_layers = len(blocks)
        return model, fresh_modules


def with_fewer_blocks(blueprint: Blueprint, n_trained: int, seeks_topics: bool) -> Shortened | None:
    """A text encoder's lowest third, whose mean token still tells most of what a linear head can use.

    A sentence encoder has learnt in its top blocks what a text is about, which is how `auto` finds a topic that
    nobody has named. For that it keeps its top third instead, on half as many of the lowest, which costs time and
    accuracy.
    """
    if blueprint.config.model_type not in LAYOUTS:
        return None
    blocks = list(range(blueprint.config.num_hidden_layers))
    third = max(-(-len(blocks) // BLOCKS_FOR_ONE_KEPT), FEWEST_BLOCKS, n_trained)
    keeps_top = seeks_topics and blueprint.pooling == "mean"
    kept = blocks[: third // 2] + blocks[-third:] if keeps_top else blocks[:third]
    return Shortened(**vars(blueprint), kept=kept) if len(kept) < len(blocks) else None


def smaller_side(blueprint: Blueprint) -> int | None:
    """A whole number of patches."""
    side = ImagePreprocessing(blueprint.processor).shape[-1]
    patch = getattr(blueprint.config, "patch_size", None)
    step = patch if isinstance(patch, int) and patch > SIDE_STEP / 2 else SIDE_STEP
    smaller = step * round(SHARE_OF_THE_SIDE * side / step)
    return smaller if smaller >= SMALLEST_SIDE else None


def with_smaller_images(blueprint: Blueprint, modality: Modality, side: int) -> Blueprint:
    config, processor = copy.deepcopy(blueprint.config), copy.deepcopy(blueprint.processor)
    _crop_closer(config, processor)
    return replace(blueprint, config=config, processor=modality.fit(config, processor, side))


def _crop_closer(config: Any, processor: Any) -> None:
    """A processor that takes the whole image goes on doing so."""
    if config.model_type == "timm_wrapper":
        config.pretrained_cfg["crop_pct"] = SHARE_OF_THE_CROP * config.pretrained_cfg.get("crop_pct", 0.875)
    elif getattr(processor, "crop_pct", None):
        processor.crop_pct *= SHARE_OF_THE_CROP
    elif getattr(processor, "do_center_crop", False):
        sides = {key: round(value / SHARE_OF_THE_CROP) for key, value in dict(processor.size).items() if value}
        processor.size = type(processor.size)(**sides)
