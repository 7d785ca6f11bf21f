"""Each of the product's waits, beside the fastest alternative that runs here. Use a machine that is otherwise idle.

    python recipes/speed/peers.py pipeline --data_root DATA

These time whole processes, from empty caches:

- `pipeline`: `predict` and `audit` of SST-2's DistilBERT on 800 reviews of 100 words, against `pipeline()`.
- `repair`: the README's audit of those reviews, and the repair after it.
- `text`: a frozen run on 20,000 posts, against sentence-transformers' `encode`, which it needs.
- `images`: a frozen run on 2,000 photos, against a plain loop over DINOv2.
- `warm`: `auto` on Waterbirds, and then again. `--release FOLDER` adds a checkout of another version.

These leave out imports:

- `layers`: --train_layers 2, against the same layers in a stock Trainer.
- `intervals`: 100,000 stored predictions, against fairlearn's MetricFrame with 1,000 resamples.
- `embedded`: an audit of 10,000 embedded rows, beside cleanlab's Datalab, which it needs.
"""

import argparse
import os
import tempfile
from pathlib import Path

import peer_audits
import peer_passes

from hf_margctrl.cli.memory import keep_freed_memory

BENCHMARKS = {
    "pipeline": peer_passes.pipeline,
    "repair": peer_passes.repair,
    "text": peer_passes.text,
    "images": peer_passes.images,
    "warm": peer_passes.warm,
    "layers": peer_passes.layers,
    "intervals": peer_audits.intervals,
    "embedded": peer_audits.embedded,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", choices=BENCHMARKS)
    parser.add_argument("--data_root", type=Path, default=Path("data"))
    parser.add_argument("--release", type=Path)
    parser.add_argument("--work_dir", type=Path, help="where runs and caches stay (default: nowhere)")
    options = parser.parse_args()
    keep_freed_memory()  # for every arm alike
    with tempfile.TemporaryDirectory() as temporary:
        options.work_dir = (options.work_dir or Path(temporary)).resolve()
        options.data_root = options.data_root.resolve()
        options.work_dir.mkdir(parents=True, exist_ok=True)
        os.environ["HF_MARGCTRL_CACHE"] = str(options.work_dir / "cache")
        first = None
        for arm, seconds, note in BENCHMARKS[options.benchmark](options):
            first = first or seconds
            print(f"| {arm} | {seconds:.2f} s | {first / seconds:.2f} times as fast | {note} |", flush=True)


if __name__ == "__main__":
    main()
