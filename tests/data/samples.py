"""Small files for the loaders' tests."""

import csv
import io
from collections import Counter
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from hf_margctrl.data.loading import load_task
from hf_margctrl.data.task import Task


def load(dataset: object = None, *, for_training: bool = True, **flags: object) -> Task:
    flags = {name: str(value) if isinstance(value, Path) else value for name, value in flags.items()}
    return load_task(dataset and str(dataset), **flags, for_training=for_training)


def write_csv(path: Path, rows: list) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return path


def write_workbook(path: Path, **sheets: list) -> Path:
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


def parquet_bytes(table: pa.Table) -> bytes:
    file = io.BytesIO()
    pq.write_table(table, file)
    return file.getvalue()


def image_bytes(shade: int = 0, format: str = "PNG") -> bytes:
    file = io.BytesIO()
    Image.new("RGB", (8, 8), (shade % 256, shade // 256, 0)).save(file, format)
    return file.getvalue()


def write_images(root: Path, names: list[str]) -> Path:
    """A different picture under each name."""
    for shade, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(image_bytes(shade))
    return root


def column(task: Task, split: str, name: str) -> list:
    return task.splits[split].with_format("arrow")[:][name].to_pylist()


def classes(task: Task, split: str) -> list[str]:
    return [task.label_names[label] for label in column(task, split, "label")]


def group_sizes(task: Task, split: str) -> Counter:
    return Counter(zip(classes(task, split), *(column(task, split, name) for name in task.group_columns), strict=True))


def sizes(task: Task) -> dict[str, int]:
    return {split: len(rows) for split, rows in task.splits.items()}
