"""Random tables, written in random dialects by other libraries, read back equal."""

import csv
import gzip
import io
import json
import random

import pytest

from hf_margctrl.data.tables import read_table
from hf_margctrl.errors import InputError
from tests.data.samples import write_workbook

WESTERN = ["word", "NA", "null", "007", "1.10", "1e5", "TRUE", "café", "5 €", " ", ",", ";", "\t", "|", '"', "\n", "\\"]
OTHER = ["привет", "猫", "👩\u200d🎨", "\u2028"]
TABLES_A_SEED = 25


def random_table(rng: random.Random, pieces: list[str]) -> list[list[str]]:
    header = rng.sample(["id", "utterance", "Intent", "place of birth", "âge réel", "x1"], rng.randint(2, 6))
    rows = [["".join(rng.choices(pieces, k=rng.randint(0, 4))) for _ in header] for _ in range(rng.randint(1, 30))]
    for row in rows:
        row[rng.randrange(len(row))] += "z"  # a row with nothing in it is no row
    return [header, *rows]


def cells(path) -> list[list[str]]:
    try:
        table = read_table(path)
    except InputError as error:
        # A few lines of symbols may look like no language. They are then refused, and never misread.
        assert "--encoding" in str(error)
        table = read_table(path, encoding="cp1252")
    return [table.column_names, *(list(row.values()) for row in table.to_pylist())]


def saved(rng: random.Random, path, text: str, encoding: str):
    content = text.encode(encoding)
    path.write_bytes(gzip.compress(content) if rng.random() < 0.2 else content)
    return path


@pytest.mark.parametrize("seed", range(20))
def test_delimited(tmp_path, seed):
    rng = random.Random(seed)
    for _ in range(TABLES_A_SEED):
        encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
        rows = random_table(rng, WESTERN if encoding == "cp1252" else WESTERN + OTHER)
        text = io.StringIO()
        writer = csv.writer(
            text,
            delimiter=rng.choice(",;\t|"),
            lineterminator=rng.choice(["\n", "\r\n"]),
            quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        )
        writer.writerows(rng.choice([[], [["A title"], []]]))
        for row in rows:
            writer.writerows([row, *[[]] * (rng.random() < 0.1)])
        assert cells(saved(rng, tmp_path / "table.csv", text.getvalue(), encoding)) == rows, text.getvalue()


@pytest.mark.parametrize("seed", range(4))
def test_json(tmp_path, seed):
    rng = random.Random(seed)
    for _ in range(TABLES_A_SEED):
        header, *rows = random_table(rng, WESTERN + OTHER)
        lines = [json.dumps(dict(zip(header, row, strict=True)), ensure_ascii=rng.random() < 0.5) for row in rows]
        text = rng.choice(["\n".join(lines), "\r\n".join(lines) + "\r\n", f"[{','.join(lines)}]"])
        assert cells(saved(rng, tmp_path / "table.json", text, rng.choice(["utf-8", "utf-16"]))) == [header, *rows]


@pytest.mark.parametrize("seed", range(10))
def test_workbook(tmp_path, seed):
    rng = random.Random(seed)
    rows = random_table(rng, WESTERN + OTHER)
    assert cells(write_workbook(tmp_path / "table.xlsx", data=rng.choice([[], [["A title"], []]]) + rows)) == rows
