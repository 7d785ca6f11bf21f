"""Which words does a model trained on HateXplain lean on? The output holds slurs.

python recipes/discovery/hatexplain.py --data_dir HATEXPLAIN --model ERM_RUN
"""

import argparse
import tempfile
from pathlib import Path

import support

from hf_margctrl.data.loading import load_task

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", required=True)
    parser.add_argument("--model", required=True)
    parser.add_argument("--split", default="test")
    flags = parser.parse_args()
    # The data has no splits of its own, so `audit --dataset hatexplain` would include the rows that were trained on.
    rows = load_task(dataset="hatexplain", data_dir=flags.data_dir).splits[flags.split]
    with tempfile.TemporaryDirectory() as folder:
        rows.select_columns(["text", "label"]).to_parquet(table := Path(folder, "posts.parquet"))
        shortcuts = support.run("audit", Path(folder, "audit"), "--model", flags.model, "--dataset", table)["shortcuts"]
    for rank, found in enumerate(shortcuts["found"], 1):
        print(f"{rank}. {support.summary(found)}")
    print(f"Seconds: {shortcuts['seconds']}")
