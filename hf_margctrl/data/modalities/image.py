"""Images, held in a table or named by their paths."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_margctrl.data.columns import only_input
from hf_margctrl.data.modalities.base import Columns, Example, Folders, Modality
from hf_margctrl.data.modalities.decoding import open_image
from hf_margctrl.data.modalities.paths import PATH_COLUMNS, absolute_paths, names_files
from hf_margctrl.data.prepare.readability import check_images
from hf_margctrl.data.read.source import Source
from hf_margctrl.data.read.stacking import with_column
from hf_margctrl.data.values import Column, as_text, is_blank, is_text
from hf_margctrl.errors import InputError

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".jp2", ".avif", ".heic", ".heif"),  # HEIC is listed as unreadable, not overlooked
)
IMAGE_TYPE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])  # the storage of a `datasets.Image`
THUMBNAIL_SIDE = 192


class Images(Modality):
    name = "image"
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

    def find(self, sample: Columns) -> list[str]:
        images = [name for name, column in sample.items() if _holds_images(column)]
        return only_input(images, ("image", "img", *PATH_COLUMNS), self.flag)

    def read(self, table: pa.Table, names: list[str], folders: Folders) -> tuple[Columns, np.ndarray]:
        column = table[names[0]]
        content = paths = pa.nulls(len(column))
        if is_text(column):
            paths = column
        elif not _holds_images(column):
            raise InputError(f"The column {names[0]!r} holds {column.type}, not images or paths. Check {self.flag}.")
        elif pa.types.is_struct(column.type):
            content, paths = pc.struct_field(column, "bytes"), as_text(pc.struct_field(column, "path"), names[0])
        else:
            content = column
        is_missing = is_blank(content) & is_blank(paths)
        fields = {"bytes": content, "path": absolute_paths(paths, folders) if content.null_count else paths}
        return {"image": pa.table(fields).cast(pa.schema(IMAGE_TYPE)).to_struct_array()}, is_missing

    def as_given(self, table: pa.Table, names: list[str], inputs: Columns, source: Source) -> pa.Table:
        if is_text(table[names[0]]):
            return with_column(table, names[0], pc.struct_field(inputs["image"], "path"))
        return with_column(table, names[0], inputs["image"]) if pa.types.is_struct(table[names[0]].type) else table

    def check(
        self, inputs: Columns, rows: np.ndarray, source: Source, skip: bool | None
    ) -> tuple[np.ndarray, np.ndarray]:
        if source.has_generated_images:
            return np.arange(len(inputs["image"])), np.zeros(len(inputs["image"]), dtype=bool)
        return check_images(inputs["image"], rows, source, skip=skip)

    def features(self) -> dict[str, Any]:
        from datasets import Image

        return {"image": Image()}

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


def _holds_images(column: Column) -> bool:
    if pa.types.is_struct(column.type):
        return {field.name for field in column.type} == {"bytes", "path"}
    return column.type in (pa.binary(), pa.large_binary()) or names_files(column, IMAGE_SUFFIXES)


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
