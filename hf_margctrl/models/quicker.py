"""`--speed fast`: a smaller stock model, so that what is saved gives the run's predictions wherever it is loaded."""

import copy
from dataclasses import replace
from typing import Any

from hf_margctrl.data.modalities import Modality
from hf_margctrl.data.modalities.image_batches import ImagePreprocessing
from hf_margctrl.models.building import Blueprint
from hf_margctrl.models.mean_pooling import LAYOUTS

# A closer crop gives the subject back some of the detail that a smaller image takes from it.
SHARE_OF_THE_SIDE, SHARE_OF_THE_CROP = 5 / 8, 10 / 13
SMALLEST_SIDE, SIDE_STEP = 96, 16
BLOCKS_FOR_ONE_KEPT, FEWEST_BLOCKS = 3, 2


def with_fewer_blocks(blueprint: Blueprint, n_trained: int) -> Blueprint | None:
    """A text encoder's lowest third, whose mean token still tells most of what a linear head can use."""
    if blueprint.config.model_type not in LAYOUTS:
        return None
    n_blocks = blueprint.config.num_hidden_layers
    if (n_kept := max(-(-n_blocks // BLOCKS_FOR_ONE_KEPT), FEWEST_BLOCKS, n_trained)) >= n_blocks:
        return None
    config = copy.deepcopy(blueprint.config)
    config.num_hidden_layers = n_kept
    return replace(blueprint, config=config)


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
