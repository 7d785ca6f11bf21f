"""Input past a limit is refused by a process whose memory and processor time are capped."""

import gzip
import json
import re
import sys

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datasets import Dataset
from PIL import Image

from hf_margctrl.errors import InputError
from tests.data.samples import load, write_csv, write_images, write_workbook
from tests.processes import python

HEADER = ["text", "label", "prediction", "a", "b"]
CAPPED = """
import contextlib, io, json, resource, sys
from hf_margctrl.cli import main
from hf_margctrl.data.loading import load_task
from hf_margctrl.settings.data import DataSettings

used = next(int(line.split()[1]) * 1024 for line in open("/proc/self/status") if line.startswith("VmData"))
resource.setrlimit(resource.RLIMIT_DATA, (used + 1_500_000_000,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
said = {}
for name in sys.argv[1:]:
    with contextlib.redirect_stderr(io.StringIO()) as errors, contextlib.redirect_stdout(io.StringIO()):
        status = main(["audit", "--predictions", name, "--group_columns", "a", "b"])
    said[name] = f"{status} {errors.getvalue()}"
for name, groups in {"photos": None, "groups.csv": ["a", "b"]}.items():
    try:
        load_task(dataset=name, group_columns=groups)
    except ValueError as error:
        said[f"training on {name}"] = str(error)
print(json.dumps(said))
"""
EXPECTED = {
    "cell.csv": "2 .*cell over the limit of 4,000,000",
    "classes.csv": "2 .*150,000 values, over the limit of 25,000",
    "values.csv": "2 .*150,000 values, over the limit of 1,000.*--group_bins a=4",
    "groups.csv": "2 .*300,000 groups, over the limit of 100,000",
    "packed.csv.gz": "2 .*unpacks to over 200 times",
    "repeated.parquet": "2 .*unpacks to over 200 times",
    "keys.jsonl": "2 .*grow over the limit of 200 times",
    "formatted.xlsx": "0 ",
    "training on photos": "huge.png: .*limit of 120,000,000 pixels",
    "training on groups.csv": "groups, over the limit of 100,000",
}


def write_oversized_files(folder):
    many = range(150_000)
    write_csv(folder / "cell.csv", [HEADER, ["x" * 5_000_000, 0, 0, 0, 0]])
    write_csv(folder / "classes.csv", [HEADER, *(["a text", row, row, 0, 0] for row in many)])
    write_csv(folder / "values.csv", [HEADER, *(["a text", row % 2, 0, row / 7, 0] for row in many)])
    write_csv(folder / "groups.csv", [HEADER, *(["a text", row % 2, 0, row % 997, row % 991] for row in many)])
    (folder / "packed.csv.gz").write_bytes(gzip.compress(b"0,1\n" * 2_500_000) * 500)  # 5 GB
    repeated = pa.DictionaryArray.from_arrays([0] * 20_000, ["x" * 3_000_000])  # 60 GB
    pq.write_table(pa.table({"text": repeated}), folder / "repeated.parquet", store_schema=False)
    (folder / "keys.jsonl").write_text("".join(f'{{"label": 0, "key {row}": 1}}\n' for row in many))
    path = write_workbook(folder / "formatted.xlsx", data=[HEADER, ["a text", 0, 0, 0, 0], ["a text", 1, 0, 0, 0]])
    workbook = openpyxl.load_workbook(path)
    workbook.active["XFD1"].number_format = workbook.active["A1048576"].number_format = "0.0"
    workbook.save(path)
    Image.new("1", (11_000, 11_000)).save(write_images(folder / "photos", ["a/1.png", "b/1.png"]) / "a/huge.png")


@pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")
def test_each_limit_is_met_under_a_cap_on_memory_and_time(tmp_path):
    write_oversized_files(tmp_path)
    audited = [name for name in EXPECTED if " " not in name]
    said = json.loads(python("-c", CAPPED, *audited, cwd=tmp_path))
    for name, pattern in EXPECTED.items():
        assert re.search(pattern, said[name]), said[name]


def test_a_parquet_file_is_refused_by_its_unpacked_size(tmp_path, monkeypatch):
    monkeypatch.setattr("hf_margctrl.data.tables.encoding.FREELY_UNPACKED_BYTES", 1_000_000)
    pq.write_table(pa.table({"text": ["x" * 3_000_000], "label": [0]}), tmp_path / "t.parquet", compression="zstd")
    with pytest.raises(InputError, match="unpacks to over 200 times"):
        load(tmp_path / "t.parquet")


def test_the_text_of_a_saved_dataset_has_the_same_limit(tmp_path):
    Dataset.from_dict({"text": ["short", "x" * 4_000_001], "label": [0, 1]}).save_to_disk(tmp_path)
    with pytest.raises(InputError, match=r"Data row 2 .* over the limit of 4,000,000"):
        load(tmp_path)
