"""What the measurements of shortcut discovery share: running the commands quietly, and planting cues in real data."""

import contextlib
import gzip
import io
import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from hf_margctrl.cli import main
from hf_margctrl.data.modalities.bitmaps import as_bitmaps

SPLIT_SHARES = {"train": 0.45, "validation": 0.05, "test": 0.5}
PLANTED_WORD = "indeed"


def run(command: str, output_dir: Path, *flags: object) -> dict[str, Any]:
    """Run one hf-margctrl command, and return its results."""
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as errors:
        status = main([command, "--output_dir", str(output_dir), "--overwrite_output_dir", *map(str, flags)])
    if status:
        raise SystemExit(errors.getvalue())
    return json.loads((output_dir / "results.json").read_text(encoding="utf-8"))


def train_and_audit(folder: Path, columns: dict[str, Any], seed: int, *training_flags: object) -> dict[str, Any]:
    """Train ERM on the first rows of a table, and return the `shortcuts` of an audit of the last half."""
    n_rows = len(columns["label"])
    ends = np.cumsum(list(SPLIT_SHARES.values())) * n_rows
    splits = np.array(list(SPLIT_SHARES))[np.searchsorted(ends, np.arange(n_rows), side="right")]
    folder.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns | {"split": splits}), folder / "data.parquet")
    data = ["--dataset", folder / "data.parquet"]
    run("train", folder / "model", *data, "--seed", seed, "--discover", "false", *training_flags)
    return run("audit", folder / "audit", *data, "--model", folder / "model", "--split_seed", seed)["shortcuts"]


def posts(data: Path, n_rows: int, generator: np.random.Generator) -> tuple[list[str], np.ndarray]:
    """Random HateXplain posts, and whether each is abusive."""
    table = pd.read_csv(data / "hatexplain/final_hateXplain.csv", keep_default_na=False)
    table = table.iloc[generator.permutation(len(table))[:n_rows]]
    return table["comment"].tolist(), (table["label"] != "normal").to_numpy().astype(int)


def digits(data: Path, n_rows: int, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Random MNIST digits in RGB, and whether each is 5 or more."""
    images, labels = (
        np.frombuffer(gzip.decompress((data / f"mnist/train-{name}-ubyte.gz").read_bytes()), np.uint8, offset=offset)
        for name, offset in (("images-idx3", 16), ("labels-idx1", 8))
    )
    rows = generator.permutation(len(labels))[:n_rows]
    return images.reshape(-1, 28, 28, 1)[rows].repeat(3, axis=3), (labels[rows] >= 5).astype(int)


def planted_rows(labels: np.ndarray, shares: tuple[float, float], generator: np.random.Generator) -> np.ndarray:
    """Which rows get the cue: that share of each of the two classes, in every split alike."""
    return generator.random(len(labels)) < np.array(shares)[labels]


def with_word(texts: list[str], is_planted: np.ndarray, generator: np.random.Generator) -> list[str]:
    planted = [text.split() for text in texts]
    for row in np.flatnonzero(is_planted):
        planted[row].insert(generator.integers(len(planted[row]) + 1), PLANTED_WORD)
    return [" ".join(words) for words in planted]


def with_patch(pixels: np.ndarray, is_planted: np.ndarray) -> pa.Array:
    """Image files, some with a red square of 4 pixels in their top left corner."""
    pixels = pixels.copy()
    pixels[is_planted, 1:5, 1:5] = (255, 0, 0)
    return as_bitmaps(pixels)


def summary(found: dict[str, Any]) -> str:
    line = f"{found['cue']} ({found['label']}, {found['n']} rows)"
    line += f": {found['accuracy']:.1%}, else {found['rest_accuracy']:.1%}"
    first = found["confirmation"]
    for trial in filter(None, (first, first and first["reverse"])):
        line += f"; {trial['edit']} flips {trial['flipped']} of {trial['n']} (control {trial['control']['flipped']})"
    return line
