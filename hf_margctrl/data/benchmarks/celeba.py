"""CelebA (Liu et al., 2015) as Sagawa et al. use it: blond hair, which few of its men have."""

import io
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from hf_margctrl.data.benchmarks.shared import Request, with_columns
from hf_margctrl.data.source import UNSPLIT, Source
from hf_margctrl.data.stacking import with_column
from hf_margctrl.data.tables import read_table
from hf_margctrl.data.tables.delimited import read_delimited
from hf_margctrl.data.tables.encoding import utf8_content
from hf_margctrl.data.values import numbers
from hf_margctrl.errors import InputError

HUB_ID = "flwrlabs/celeba"
VALUE_NAMES = {"Blond_Hair": ["not blond", "blond"], "Male": ["female", "male"]}
OFFICIAL_SIZES = {"validation": 19_867, "test": 19_962}


def load(request: Request, *, hub_id: str = HUB_ID) -> Source:
    source = _from_folder(request) if request.data_dir else request.from_hub(hub_id, ["image", *VALUE_NAMES])
    for split, table in source.tables.items():
        for name in VALUE_NAMES:  # copies hold -1 and 1, 0 and 1, or booleans
            column = table[name].cast(pa.int8()) if pa.types.is_boolean(table[name].type) else table[name]
            table = with_column(table, name, pa.array(numbers(column, name).clip(0), from_pandas=True))
        source.tables[split] = table
    tables = source.tables
    if [len(tables.get(split, ())) for split in ("test", "validation")] == list(OFFICIAL_SIZES.values()):
        tables["validation"], tables["test"] = tables["test"], tables["validation"]
        source.notes.append(f"{hub_id} has validation and test the wrong way round, so they are swapped back.")
    source.label_column, source.group_columns = "Blond_Hair", ["Male"]
    source.value_names |= VALUE_NAMES
    return source


def _from_folder(request: Request) -> Source:
    attribute_file = request.file("list_attr_celeba.csv", "list_attr_celeba.txt")
    partition_file = request.file("list_eval_partition.csv", "list_eval_partition.txt")
    images = request.file("img_align_celeba/img_align_celeba", "img_align_celeba")
    table = with_columns(_read_list(attribute_file), ["image_id", *VALUE_NAMES], attribute_file)
    partitions = with_columns(_read_list(partition_file), ["image_id", "partition"], partition_file)
    positions = pc.index_in(table["image_id"], partitions["image_id"])
    if positions.null_count:
        image = table["image_id"].filter(positions.is_null())[0].as_py()
        raise InputError(f"{partition_file} has no line for {image}. Download both lists again.")
    table = table.rename_columns({"image_id": "image"}).append_column("split", partitions["partition"].take(positions))
    return Source(tables={UNSPLIT: table}, split_column="split", id_column="image", folders={UNSPLIT: images})


def _read_list(path: Path) -> pa.Table:
    """The official lists pad their cells with spaces, and name neither the image column nor the partition."""
    if path.suffix == ".csv":
        return read_table(path)
    with path.open("rb") as file:
        lines = io.BytesIO(utf8_content(file, path, None))
    first = lines.readline()
    header = b"image_id " + lines.readline() if first.strip().isdigit() else b"image_id partition\n" + first
    content = b"\n".join(b",".join(line.split()) for line in (*header.splitlines(), *lines))
    return read_delimited(content, path, delimiter=",", header_row=1, usual=",")
