"""Do embedding slices alone find Waterbirds' minority groups?

    python recipes/discovery/waterbirds.py --data_dir WATERBIRDS --models ERM_RUN ...

Half of each test class is in its minority group, so a slice's precision is 50% by chance. The validation split has a
fifth as many rows, which is mostly too few to find waterbirds on land.
"""

import argparse
import tempfile
from pathlib import Path

import pandas as pd
import support

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", required=True)
    parser.add_argument("--models", nargs="+", required=True)
    parser.add_argument("--split", default="test")
    flags = parser.parse_args()
    for seed, model in enumerate(flags.models):
        with tempfile.TemporaryDirectory() as folder:
            results = support.run(
                "audit", Path(folder), "--model", model, "--dataset", "waterbirds", "--data_dir", flags.data_dir,
                "--split", flags.split, "--split_seed", seed, "--group_columns", "none", "--cue_kinds", "slice",
                "--save_groups",
            )  # fmt: skip
            print(f"{model}: {len(results['shortcuts']['found'])} slices", flush=True)
            for rank, found in enumerate(results["shortcuts"]["found"][:5], 1):
                # The saved table carries the true `place`, which the search did not see.
                rows = pd.read_parquet(Path(folder, "groups.parquet"), filters=[("split", "=", flags.split)])
                rows = rows[rows["label"] == results["dataset"]["label_names"].index(found["label"])]
                in_slice = rows[f"model_labelled_{rank}"] == "yes"
                in_minority = rows["place"] != found["label"].removesuffix("bird")
                scores = f"precision {in_minority[in_slice].mean():.1%}, recall {in_slice[in_minority].mean():.1%}"
                print(f"  {rank}. {support.summary(found)}; {scores}")
