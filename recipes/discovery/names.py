"""What does an audit call the shortcuts of ERM heads on images, with their groups hidden?

python recipes/discovery/names.py --data DATA
"""

import argparse
import sys
from pathlib import Path

import pandas as pd
import support

import hf_margctrl as mc

sys.path.append(str(Path(__file__).parents[1] / "suite"))
import tasks

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds waterbirds/ and pacs/")
    parser.add_argument("--tasks", nargs="+", choices=["birds", "styles"], default=["birds", "styles"])
    parser.add_argument("--seeds", type=int, nargs="+", default=range(3))
    flags = parser.parse_args()
    for name in flags.tasks:
        for seed in flags.seeds:
            task = tasks.make_task(name, flags.data, seed)
            rows = pd.concat([task.seen.assign(split="train"), task.test.assign(split="test")])
            rows = rows[["image", "label", "split"]]
            model = mc.train(rows, seed=seed, discover=False, heat_maps=False, disable_tqdm=True, **task.flags)
            search = mc.audit(model, rows, split_seed=seed, heat_maps=False).record.shortcuts
            print(f"{name}, seed {seed}: {search.seconds}", flush=True)
            for rank, found in enumerate(search.found[:4], 1):
                print(f"  {rank}. {support.summary(found)}")
