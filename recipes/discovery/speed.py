"""What does discovery add to an audit of 10,000 rows, and what does an audit of 1,000,000 stored predictions take?

python recipes/discovery/speed.py --data DATA --image_model WATERBIRDS_RUN --text_model HATEXPLAIN_RUN
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import support

N_ROWS, N_STORED = 10_000, 1_000_000


def with_model(folder: Path, name: str, model: str, table: pd.DataFrame) -> None:
    table.to_csv(folder / "rows.csv", index=False)
    shortcuts = support.run("audit", folder / "audit", "--model", model, "--dataset", folder / "rows.csv")["shortcuts"]
    print(f"{name}: {shortcuts['tried']:,} cues, {len(shortcuts['found'])} found, seconds {shortcuts['seconds']}")


def stored(folder: Path, name: str, table: pd.DataFrame) -> None:
    table.to_csv(folder / "scored.csv", index=False)
    # The process reports its own peak: one taken from outside would count what it inherits from this one.
    script = (
        "import re, sys; from hf_margctrl.cli import main; assert main(sys.argv[1:]) == 0;"
        r"print(re.search(r'VmHWM:\s*(\d+)', open('/proc/self/status').read())[1])"
    )
    command = [sys.executable, "-c", script, "audit", "--predictions", "scored.csv"]
    started, before = time.monotonic(), os.times()
    kilobytes = int(subprocess.run(command, cwd=folder, check=True, capture_output=True).stdout.split()[-1])
    cpu = sum(os.times()[2:4]) - sum(before[2:4])
    print(f"{name}: {time.monotonic() - started:.1f} s ({cpu:.1f} of CPU), {kilobytes / 1024:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds hatexplain/ and waterbirds/")
    parser.add_argument("--image_model", help="a run on Waterbirds; a frozen one, whose features are cached")
    parser.add_argument("--text_model", help="the same, on HateXplain")
    flags = parser.parse_args()
    generator = np.random.default_rng(0)
    texts, abusive = support.posts(flags.data, N_ROWS, generator)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        if flags.image_model:
            birds = pd.read_csv(flags.data / "waterbirds/metadata.csv").sample(N_ROWS, random_state=0)
            paths = [flags.data.resolve() / "waterbirds" / name for name in birds["img_filename"]]
            with_model(folder, "images", flags.image_model, pd.DataFrame({"image": paths, "label": birds["y"]}))
        if flags.text_model:
            with_model(folder, "texts", flags.text_model, pd.DataFrame({"text": texts, "label": abusive}))
        labels, sites = generator.integers(2, size=N_STORED), generator.integers(1000, size=N_STORED)
        predictions = np.where(sites == 7, 1, labels ^ (generator.random(N_STORED) < 0.1))
        table = pd.DataFrame({"label": labels, "prediction": predictions, "site": sites})
        table["age"] = generator.normal(40, 10, N_STORED).round(1)
        stored(folder, "stored, two columns", table)
        stored(folder, "stored, and a post in each row", table.assign(text=texts * (N_STORED // N_ROWS)))
