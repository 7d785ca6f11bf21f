"""However a table was saved, `train` and `audit --predictions` store what they do for the clean file."""

import csv
import gzip
import io
import json
import unicodedata
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hf_margctrl.cli import main
from hf_margctrl.data.tables import read_table
from tests.data.samples import parquet_bytes, write_workbook

ROWS = [
    {
        "text": f'{["bad", "good"][n % 2]} café, "naïve" {"very " * (n % 5)}plot {n}',
        "label": n % 2,
        "prediction": n % 2 if n % 7 else 1 - n % 2,
        "site": ["NA", "Zürich"][n // 2 % 2],
        "age": 20.5 + 2 * n,
        "split": ["train", "validation", "test"][n // 4 % 3],
    }
    for n in range(24)
]
COMMANDS = {"train": ["--model", "bag-of-words", "--max_steps", "1", "--dataset"], "audit": ["--predictions"]}


def cells(rows=ROWS):
    return [list(rows[0]), *(list(row.values()) for row in rows)]


def delimited(table=None, encoding="utf-8", **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(table or cells())
    return text.getvalue().encode(encoding)


def lines(rows=ROWS, **options):
    return "".join(json.dumps(row, **{"ensure_ascii": False, **options}) + "\n" for row in rows).encode()


def workbook(**sheets):
    return write_workbook(io.BytesIO(), **sheets).getvalue()


def respelled(change, *columns, every=1):
    return [
        row | {name: change(row[name]) for name in columns if number % every == 0} for number, row in enumerate(ROWS)
    ]


HEADER, *BODY = cells()
ANSWERS = ("label", "prediction")
SPLITS = {"train": "Training", "validation": "dev", "test": "Test set"}
# The commands see a file only as its cells, so these need not be run.
SAME_CELLS = {
    "semicolons.csv": delimited(delimiter=";"),
    "tabs.TSV": delimited(delimiter="\t"),
    "all quoted.csv": delimited(quoting=csv.QUOTE_ALL),
    "separator line.csv": b"sep=;\n" + delimited(delimiter=";"),
    "byte-order mark.csv": delimited(encoding="utf-8-sig", lineterminator="\r\n"),
    "UTF-16.csv": delimited(encoding="utf-16"),
    "old Mac line ends.csv": delimited(lineterminator="\r"),
    "packed.csv.gz": gzip.compress(delimited()),
    "title.csv": delimited([["Survey"], [], HEADER, *BODY]),
    "empty rows and totals.csv": delimited([HEADER, *BODY[:5], [], [""] * 6, *BODY[5:], ["Total", 12, 12, "", "", ""]]),
    "clean.jsonl": lines(),
    "Windows.jsonl": lines().decode().replace("\n", "\r\n\r\n").encode("utf-16"),
    "packed.jsonl.gz": gzip.compress(lines()),
    "numbers as text.jsonl": lines(respelled(str, *ANSWERS, "age", every=2)),
    "one list.json": json.dumps(ROWS, indent=1).encode(),
    "clean.xlsx": workbook(data=cells()),
    "title, offset and empty rows.xlsx": workbook(
        data=[["Survey"], [], *([None, *row] for row in [HEADER, [], *BODY])]
    ),
    "notes first.xlsx": workbook(notes=[["Made by", "us"], ["When", "today"]], data=cells()),
    "numbers as text.xlsx": workbook(data=cells(respelled(str, *ANSWERS, "age", every=2))),
}
OTHER_CELLS = {
    "decimal commas.csv": delimited(cells(respelled(lambda age: str(age).replace(".", ","), "age")), delimiter=";"),
    "line breaks.csv": delimited(cells(respelled(lambda text: text.replace(" ", "\r\n", 1), "text"))),
    "header case and spaces.csv": delimited([[f"{name.upper()} " for name in HEADER], *BODY]),
    "other and reversed columns.csv": delimited([[*row[::-1], "note"] for row in cells()]),
    "value case and spaces.csv": delimited(cells(respelled(lambda site: f" {site.lower()} ", "site", every=5))),
    "split accents.csv": delimited(cells(respelled(lambda text: unicodedata.normalize("NFD", text), "text", "site"))),
    "decimal labels.csv": delimited(cells(respelled(float, *ANSWERS))),
    "TRUE among labels.csv": delimited(cells(respelled(lambda bit: ["FALSE", "TRUE"][bit], *ANSWERS, every=5))),
    "yes among labels.csv": delimited(cells(respelled(lambda bit: ["no", "yes"][bit], *ANSWERS, every=5))),
    "split names.csv": delimited(cells(respelled(SPLITS.get, "split"))),
    "escapes and key order.jsonl": lines(ensure_ascii=True, sort_keys=True),
    "booleans among labels.jsonl": lines(respelled(bool, *ANSWERS, every=5)),
    "booleans among labels.xlsx": workbook(data=cells(respelled(bool, *ANSWERS, every=5))),
    "clean.parquet": parquet_bytes(pa.Table.from_pylist(ROWS)),
}


def stored(folder: Path, name: str, content: bytes) -> dict:
    """Each command's predictions, the trained model's logits among them."""
    (folder / name).write_bytes(content)
    for command, flags in COMMANDS.items():
        groups = ["--group_columns", "site", "age", "--group_bins", "age=40.0"]
        assert main([command, *flags, str(folder / name), *groups, "--output_dir", str(folder / command)]) == 0
    return {command: pq.read_table(folder / command / "predictions.parquet").to_pylist() for command in COMMANDS}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return stored(tmp_path_factory.mktemp("clean"), "clean.csv", delimited())


def test_the_clean_file_is_read_as_typed(clean):
    typed = [(str(row["label"]), row["site"], row["age"] < 40) for row in ROWS if row["split"] == "test"]
    for rows in clean.values():
        assert [(row["label"], row["site"], row["age"] == "under 40") for row in rows[-8:]] == typed
    assert [row["prediction"] for row in clean["audit"]] == list("01010001")


@pytest.mark.parametrize("name", SAME_CELLS)
def test_a_variant_gives_the_clean_cells(tmp_path, name):
    (tmp_path / "plain.csv").write_bytes(delimited())
    (tmp_path / name).write_bytes(SAME_CELLS[name])
    assert read_table(tmp_path / name).equals(read_table(tmp_path / "plain.csv"))


@pytest.mark.parametrize("name", OTHER_CELLS)
def test_a_variant_gives_the_clean_result(tmp_path, clean, name):
    assert stored(tmp_path, name, OTHER_CELLS[name]) == clean
