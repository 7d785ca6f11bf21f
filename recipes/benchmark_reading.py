"""Processor time to read a table and make a task of it, against its number of rows.

Exits with 1 if ten times the rows cost more than 12 times the time.
"""

import argparse
import csv
import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import openpyxl

from hf_margctrl.data.loading import load_task
from hf_margctrl.data.tables import read_table

HEADER = ["id", "text", "label", "site", "score"]
MOST_GROWTH = 12
WORKBOOK_SHARE = 20  # workbooks are far slower to write and to read


def rows(n_rows: int) -> Iterator[list]:
    for n in range(n_rows):
        yield [n, f"review {n}, with a comma", ["neg", "pos"][n % 2], ["north", "south", "east"][n % 3], n % 97 / 100]


def write_csv(path: Path, n_rows: int) -> None:
    with path.open("w", newline="") as file:
        csv.writer(file).writerow(HEADER)
        csv.writer(file).writerows(rows(n_rows))


def write_json_lines(path: Path, n_rows: int) -> None:
    with path.open("w") as file:
        file.writelines(json.dumps(dict(zip(HEADER, row, strict=True))) + "\n" for row in rows(n_rows))


def write_workbook(path: Path, n_rows: int) -> None:
    workbook = openpyxl.Workbook(write_only=True)
    sheet = workbook.create_sheet()
    for row in [HEADER, *rows(n_rows)]:
        sheet.append(row)
    workbook.save(path)


def least_seconds(work: Callable[[], object], repeats: int) -> float:
    seconds = []
    for _ in range(repeats):
        started = time.process_time()
        work()
        seconds.append(time.process_time() - started)
    return min(seconds)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000, help="the smaller size; workbooks get a twentieth")
    parser.add_argument("--repeats", type=int, default=2, help="the least time of this many counts")
    flags = parser.parse_args()
    formats = {"csv": (write_csv, 1), "jsonl": (write_json_lines, 1), "xlsx": (write_workbook, WORKBOOK_SHARE)}
    growths = []
    with tempfile.TemporaryDirectory() as folder:
        for suffix, (write, share) in formats.items():
            sizes = [flags.rows // share, flags.rows // share * 10]
            paths = [Path(folder, f"{n_rows}.{suffix}") for n_rows in sizes]
            for path, n_rows in zip(paths, sizes, strict=True):
                write(path, n_rows)
            for step, work in (("reading", read_table), ("whole task", partial(load_task, group_columns=["site"]))):
                small, large = (least_seconds(partial(work, given), flags.repeats) for given in paths)
                growths.append(large / small)
                times = f"{sizes[0]:,} rows {small:.2f} s, {sizes[1]:,} rows {large:.2f} s"
                print(f"{suffix}, {step}: {times}, {growths[-1]:.1f} times", flush=True)
    return int(max(growths) > MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
