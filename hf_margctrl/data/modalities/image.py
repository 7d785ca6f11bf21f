"""Images, held in a table or named by their paths."""

import io
import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from hf_margctrl.data.modalities.base import Columns, Example
from hf_margctrl.data.modalities.decoding import has_deep_pixels, has_transparency, image_fault, open_image
from hf_margctrl.data.modalities.deep_pixels import PixelRange
from hf_margctrl.data.modalities.pixel_range import measured_range
from hf_margctrl.data.modalities.stored_files import FILE_TYPE, StoredFiles
from hf_margctrl.data.stacking import with_column
from hf_margctrl.errors import InputError
from hf_margctrl.settings.data import DataSettings

logger = logging.getLogger(__name__)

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
    default_model = "facebook/dinov2-small"
    concept_model = "google/siglip-base-patch16-224"
    biased_models = ("convnet-1x1", "bagnet18")
    auto_class = "AutoModelForImageClassification"
    has_fixed_image_shape = True

    def __init__(self, pixel_range: PixelRange | None = None, *, is_given: bool = False) -> None:
        """`pixel_range` is for images of over 8 bits. Unless the user gave it, a model's own replaces it."""
        self.pixel_range, self._is_given = pixel_range, is_given

    def suited_to(
        self, inputs: Columns, rows: np.ndarray, hashes: np.ndarray, settings: DataSettings
    ) -> tuple["Images", list[str]]:
        given = settings.pixel_range
        if not (found := (given[0], given[1]) if given else measured_range(inputs["image"], rows, hashes)):
            return self, []
        others = "" if given else ", unless --pixel_range or a trained model gives another range"
        note = f"Images of more than 8 bits are all scaled from {found[0]:g} (black) to {found[1]:g} (white){others}."
        return Images(found, is_given=bool(given)), [note]

    def in_usual_form(self, table: pa.Table) -> pa.Table:
        if not self.pixel_range or "image" not in table.column_names:
            return table
        files = table["image"].to_pylist()
        for file in files:
            if has_deep_pixels(file["bytes"] or file["path"]):
                self.opened(file).save(encoded := io.BytesIO(), "PNG", compress_level=1)
                file["bytes"] = encoded.getvalue()
        return with_column(table, "image", pa.array(files, FILE_TYPE))

    def fault(self, content: bytes) -> str | None:
        return image_fault(content)

    def features(self) -> dict[str, Any]:
        from datasets import Image

        return {"image": Image()}

    def opened(self, file: Mapping[str, Any]) -> Any:
        return open_image(file["bytes"] or file["path"], self.pixel_range)

    def example(self, row: Mapping[str, Any]) -> Example | None:
        try:
            image = open_image(row["image"]["bytes"] or row["image"]["path"] or b"", self.pixel_range)
        except InputError:  # a file that went missing must not cost a finished run its results
            return None
        image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
        image.info.clear()  # the page gets passed on, and a JPEG's comment would travel with it
        encoded = io.BytesIO()
        image.save(encoded, "JPEG", quality=80)
        return Example(thumbnail=encoded.getvalue())

    def batches(self, split: Any, processor: Any, max_length: int | None) -> Any:
        from hf_margctrl.data.modalities.image_batches import ImagePreprocessing, image_inputs

        self._follow(processor)
        return image_inputs(split, ImagePreprocessing(processor, self.pixel_range))

    def adapt_processor(self, processor: Any, max_length: int | None) -> None:
        self._follow(processor)
        if self.pixel_range:
            processor.pixel_range = list(self.pixel_range)

    def is_read_as_stock(self, splits: Mapping[str, Any], processor: Any) -> bool:
        """It clips deep pixels, drops transparency and knows only RGB."""
        scored = (
            members.select_columns("image").with_format("arrow") for name, members in splits.items() if name != "train"
        )
        files = (file for split_rows in scored for batch in split_rows.iter(256) for file in batch["image"].to_pylist())
        is_rgb = len(getattr(processor, "image_mean", None) or "RGB") == 3
        return (
            is_rgb
            and not self.pixel_range
            and not any(has_transparency(file["bytes"] or file["path"]) for file in files)
        )

    def _follow(self, processor: Any) -> None:
        """From here on the search and the report, too, see the images as this model was trained to."""
        saved = getattr(processor, "pixel_range", None)
        if saved and self.pixel_range and not self._is_given and tuple(saved) != self.pixel_range:
            logger.info("The model was trained with the pixel range %g to %g, which is used here too.", *saved)
            self.pixel_range = saved[0], saved[1]

    def read_processor(self, name: str, config: Any, trust_remote_code: bool, **options: Any) -> Any:
        from transformers import AutoImageProcessor

        if config.model_type == "timm_wrapper":
            return _timm_processor(config)
        return AutoImageProcessor.from_pretrained(name, trust_remote_code=trust_remote_code, **options)

    def fit(self, config: Any, processor: Any, image_size: int | None) -> Any:
        if config.model_type == "timm_wrapper":
            self._follow(processor)
            if self.pixel_range:  # timm's processor has no file of its own
                config.pixel_range = list(self.pixel_range)
            _fit_timm_config(config, image_size)
            return _timm_processor(config)
        if image_size:
            _resize_processor(processor, image_size)
        return processor


def _timm_processor(config: Any) -> Any:
    from transformers import TimmWrapperImageProcessor

    processor = TimmWrapperImageProcessor(config.pretrained_cfg, config.architecture)
    if processor.data_config["input_size"][0] == 1:
        processor.image_mean = list(processor.data_config["mean"])  # by which a model of grey images is known
    if saved := getattr(config, "pixel_range", None):
        processor.pixel_range = saved
    return processor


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
