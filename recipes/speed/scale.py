"""Time and memory against the number of rows, from an empty cache (Linux).

    python recipes/speed/scale.py images [SIZES]     one epoch of a tiny network on generated JPEGs
    python recipes/speed/scale.py vectors [SIZES]    --loss auto on 768 numbers a row, with a shortcut and no groups

Memory is what is not file cache, which the system takes back when it needs to.
"""

import argparse
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

import hf_margctrl as mc

SIDE, WIDTH, ROWS_AT_ONCE = 16, 768, 10_000
SIZES = {"images": [11_800, 118_000], "vectors": [100_000, 1_000_000]}


def write_images(folder: Path, n_images: int) -> str:
    """Returns the flags that train on them."""
    generator = np.random.default_rng(0)
    for label in ("dark", "light"):
        (folder / "images" / label).mkdir(parents=True)
        for index in range(n_images // 2):
            pixels = generator.integers(0, 200, (SIDE, SIDE, 3), dtype=np.uint8) + 40 * (label == "light")
            Image.fromarray(pixels).save(folder / "images" / label / f"{index}.jpg")
    return (
        f"--dataset images --loss sd --model convnet-1x1 --image_size {SIDE} --num_train_epochs 1 --eval_strategy epoch"
    )


def vector_tables(n_rows: int, agreement: float, seed: int) -> Iterator[pa.Table]:
    """The second number is a loud cue that mostly agrees with the label. The first, which tells it, is fainter."""
    generator = np.random.default_rng(seed)
    for start in range(0, n_rows, ROWS_AT_ONCE):
        size = min(ROWS_AT_ONCE, n_rows - start)
        labels, vectors = generator.integers(2, size=size), generator.standard_normal((size, WIDTH), dtype=np.float32)
        cues = np.where(generator.random(size) < agreement, labels, 1 - labels)
        vectors[:, :2] += np.column_stack([1.2 * (2 * labels - 1), 4 * (2 * cues - 1)])
        yield pa.table({"inputs": pa.FixedSizeListArray.from_arrays(vectors.ravel(), WIDTH), "label": labels})


def write_vectors(folder: Path, n_rows: int) -> str:
    schema = next(vector_tables(1, 1, 0)).schema
    with pq.ParquetWriter(folder / "vectors.parquet", schema, compression="none", use_dictionary=False) as writer:
        for table in vector_tables(n_rows, 0.95, 0):
            writer.write_table(table)
    return "--dataset vectors.parquet --loss auto"


def accuracy_against_the_cue(run: Path) -> float:
    rows: pd.DataFrame = next(vector_tables(5000, 0, 1)).to_pandas()
    return float((mc.load_result(run).predict(rows[["inputs"]])["prediction"].astype(int) == rows["label"]).mean())


def measure(folder: Path, flags: str) -> tuple[float, float]:
    """Processor seconds, and the peak of memory in GB."""
    command = [sys.executable, "-m", "hf_margctrl", "train", *flags.split(), "--output_dir", "run"]
    before, peak = resource.getrusage(resource.RUSAGE_CHILDREN), 0
    environment = os.environ | dict.fromkeys(("HF_MARGCTRL_CACHE", "HF_DATASETS_CACHE"), str(folder / "cache"))
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=sys.stderr) as process:
        while process.poll() is None:
            if found := re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
                peak = max(peak, int(found[1]))
            time.sleep(0.1)
    if process.returncode:
        sys.exit(process.returncode)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, peak / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", nargs="?", choices=SIZES, default="images")
    parser.add_argument("sizes", nargs="*", type=int)
    options = parser.parse_args()
    for size in options.sizes or SIZES[options.kind]:
        with tempfile.TemporaryDirectory() as temporary:
            folder, write = Path(temporary), write_images if options.kind == "images" else write_vectors
            seconds, memory = measure(folder, write(folder, size))
            against = (
                "" if write is write_images else f", {accuracy_against_the_cue(folder / 'run'):.1%} against the cue"
            )
        print(f"{size:,} {options.kind}: {seconds:.0f} processor seconds, {memory:.2f} GB{against}", flush=True)


if __name__ == "__main__":
    main()
