"""Does `--budget` hold, and in how much memory, on 60,000 generated vectors of 500 classes?

python recipes/auto/many_classes.py --budget 30s
"""

import argparse
import resource

import numpy as np
import pyarrow as pa
from datasets import Dataset

import hf_margctrl as mc

N_ROWS, N_CLASSES, WIDTH = 60_000, 500, 384


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--budget", default="30s")
    budget, generator = parser.parse_args().budget, np.random.default_rng(0)
    labels = generator.integers(N_CLASSES, size=N_ROWS)
    noise, means = (generator.standard_normal((count, WIDTH), dtype=np.float32) for count in (N_ROWS, N_CLASSES))
    inputs = pa.FixedSizeListArray.from_arrays((noise + means[labels] / 4).ravel(), WIDTH)
    run = mc.train(Dataset(pa.table({"inputs": inputs, "label": labels})), model="linear", loss="auto", budget=budget)
    seconds, gigabytes = run.record["seconds"], resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"search {seconds['training']:.0f} s, whole run {seconds['total']:.0f} s, {gigabytes:.1f} GB")
    print(f"test accuracy {100 * run.splits['test'].accuracy:.1f}%")


if __name__ == "__main__":
    main()
