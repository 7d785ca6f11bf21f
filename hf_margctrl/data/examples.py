"""A task's rows as examples for the report."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from hf_margctrl.data.modalities.decoding import open_image
from hf_margctrl.data.task import Task
from hf_margctrl.errors import InputError

THUMBNAIL_SIDE = 192


@dataclass(frozen=True, kw_only=True)
class Example:
    text: str | None = None
    thumbnail: bytes | None = None  # a small JPEG


ExampleOf = Callable[[str], Example | None]


def examples_from(task: Task) -> ExampleOf:
    """A function from a row's id to its text or thumbnail. Nothing is read until a row is asked for."""

    @cache
    def row_ids(split: str) -> pa.ChunkedArray:
        return task.splits[split].with_format("arrow")["row_id"][:]

    @cache
    def example_of(row_id: str) -> Example | None:
        if task.kind not in ("text", "image"):
            return None
        for split, rows in task.splits.items():
            if (index := pc.index(row_ids(split), row_id).as_py()) >= 0:
                (row,) = rows.with_format("arrow")[index].to_pylist()
                if task.kind == "image":
                    return thumbnail_of(row["image"]["bytes"] or row["image"]["path"])
                return Example(text="\n".join(filter(None, (row["text"], row.get("text_pair")))))
        return None

    return example_of


def thumbnail_of(source: bytes | str) -> Example | None:
    try:
        image = open_image(source)
    except InputError:  # a file that went missing must not cost a finished run its results
        return None
    image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    image.info.clear()  # the page gets passed on, and a JPEG's comment would travel with it
    encoded = io.BytesIO()
    image.save(encoded, "JPEG", quality=80)
    return Example(thumbnail=encoded.getvalue())
