"""Images, held in a table or named by their paths."""

import io
from collections.abc import Mapping
from typing import Any

from hf_margctrl.data.modalities.base import Example
from hf_margctrl.data.modalities.decoding import image_fault, open_image
from hf_margctrl.data.modalities.stored_files import StoredFiles
from hf_margctrl.errors import InputError

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".jp2", ".avif", ".heic", ".heif"),  # HEIC is listed as unreadable, not overlooked
)
THUMBNAIL_SIDE = 192


class Images(StoredFiles):
    name = noun = "image"
    usual_columns = ("image", "img")
    pipeline_tag = "image-classification"
    columns = ("image",)
    flag = "--image_column"
    suffixes = IMAGE_SUFFIXES
    cue_kinds = ("cue", "slice")
    default_model = "facebook/dinov2-small"
    concept_model = "google/siglip-base-patch16-224"
    biased_models = ("convnet-1x1", "bagnet18")
    auto_class = "AutoModelForImageClassification"
    has_fixed_image_shape = True

    def fault(self, content: bytes) -> str | None:
        return image_fault(content)

    def features(self) -> dict[str, Any]:
        from datasets import Image

        return {"image": Image()}

    def opened(self, file: Mapping[str, Any]) -> Any:
        return open_image(file["bytes"] or file["path"])

    def example(self, row: Mapping[str, Any]) -> Example | None:
        try:
            image = open_image(row["image"]["bytes"] or row["image"]["path"] or b"")
        except InputError:  # a file that went missing must not cost a finished run its results
            return None
        image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
        image.info.clear()  # the page gets passed on, and a JPEG's comment would travel with it
        encoded = io.BytesIO()
        image.save(encoded, "JPEG", quality=80)
        return Example(thumbnail=encoded.getvalue())

    def batches(self, split: Any, processor: Any, max_length: int | None) -> Any:
        from hf_margctrl.data.modalities.image_batches import ImagePreprocessing, image_inputs

        return image_inputs(split, ImagePreprocessing(processor))

    def read_processor(self, name: str, config: Any, trust_remote_code: bool, **options: Any) -> Any:
        from transformers import AutoImageProcessor

        if config.model_type == "timm_wrapper":
            return _timm_processor(config)
        return AutoImageProcessor.from_pretrained(name, trust_remote_code=trust_remote_code, **options)

    def fit(self, config: Any, processor: Any, image_size: int | None) -> Any:
        if config.model_type == "timm_wrapper":
            _fit_timm_config(config, image_size)
            return _timm_processor(config)
        if image_size:
            _resize_processor(processor, image_size)
        return processor


def _timm_processor(config: Any) -> Any:
    from transformers import TimmWrapperImageProcessor

    return TimmWrapperImageProcessor(config.pretrained_cfg, config.architecture)


def _fit_timm_config(config: Any, image_size: int | None) -> None:
    config.label_names = list(config.id2label.values())
    vars(config).pop("label_descriptions", None)
    settings = config.pretrained_cfg
    if image_size and image_size != settings["input_size"][-1]:
        settings["input_size"] = [settings["input_size"][0], image_size, image_size]
        settings.pop("test_input_size", None)
        if settings.get("fixed_input_size"):
            config.model_args = {**(config.model_args or {}), "dynamic_img_size": True}


def _resize_processor(processor: Any, side: int) -> None:
    """Make the output `side` pixels square, keeping the share of the image that a centre crop takes."""
    size = {key: value for key, value in dict(processor.size).items() if value}
    crop = dict(processor.crop_size) if getattr(processor, "do_center_crop", False) else None
    ratio = side / (crop["height"] if crop else min(size.values()))
    if "shortest_edge" in size and not crop and not getattr(processor, "crop_pct", None):
        size = {"height": size["shortest_edge"], "width": size["shortest_edge"]}
    processor.size = type(processor.size)(**{key: round(value * ratio) for key, value in size.items()})
    if crop:
        processor.crop_size = type(processor.crop_size)(height=side, width=side)
