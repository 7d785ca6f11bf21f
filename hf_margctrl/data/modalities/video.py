"""Videos, named by their paths."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from hf_margctrl.data.columns import only_input
from hf_margctrl.data.modalities.base import Columns, Folders, Modality
from hf_margctrl.data.modalities.paths import PATH_COLUMNS, absolute_paths, names_files
from hf_margctrl.data.modalities.video_files import VIDEO_SUFFIXES
from hf_margctrl.data.source import Source
from hf_margctrl.data.stacking import with_column
from hf_margctrl.data.values import Column, as_text, is_blank


class Videos(Modality):
    name = "video"
    pipeline_tag = "video-classification"
    columns = ("video",)
    suffixes = VIDEO_SUFFIXES
    default_model = "resnet3d"
    biased_models = ("resnet3d-per-frame",)

    def find(self, sample: Columns) -> list[str]:
        videos = [name for name, column in sample.items() if names_files(column, self.suffixes)]
        return only_input(videos, ("video", *PATH_COLUMNS), "a column called video")

    def read(self, table: pa.Table, names: list[str], folders: Folders) -> tuple[Columns, np.ndarray]:
        paths = as_text(table[names[0]], names[0])
        return {"video": absolute_paths(paths, folders)}, is_blank(paths)

    def as_given(self, table: pa.Table, names: list[str], inputs: Columns, source: Source) -> pa.Table:
        return with_column(table, names[0], inputs["video"])

    def hashes(self, column: Column) -> np.ndarray:
        """Of each file's start, which no two videos share."""

        def start(path: str) -> bytes:
            with suppress(OSError), Path(path).open("rb") as file:
                return file.read(1 << 20)
            return path.encode()

        return np.array([xxhash.xxh3_64_intdigest(start(path or "")) for path in column.to_pylist()], dtype=np.uint64)

    def batches(self, split: Any, processor: Any, max_length: int | None) -> Any:
        from hf_margctrl.data.modalities.video_batches import VideoInputs

        return VideoInputs(split, processor)

    def read_processor(self, name: str, config: Any, trust_remote_code: bool, **options: Any) -> Any:
        from hf_margctrl.data.modalities.video_batches import ClipProcessor

        return ClipProcessor.from_pretrained(name, **options)

    def fit(self, config: Any, processor: Any, image_size: int | None) -> Any:
        processor.size = image_size or processor.size
        return processor
