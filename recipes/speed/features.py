"""Time and memory of every feature, by command and from Python, on a small input and on one ten times as large.

    python recipes/speed/features.py --data_root DATA
    python recipes/speed/features.py --data_root DATA --only "auto, vectors" --times 10

Each figure is one whole process on an idle machine (Linux), from empty caches. The models that are audited and repaired
are trained beforehand, on other rows. The exit status is 1 if ten times the rows cost over twelve times as much.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from feature_inputs import Inputs
from processes import DINOV2, SST2, Cost, command, python

GROWTH, MOST_GROWTH = 10, 12
RERANKER, WHISPER = "cross-encoder/ms-marco-MiniLM-L6-v2", "openai/whisper-tiny"
FROZEN_AUTO = {"freeze_backbone": True, "loss": "auto"}
Flags = dict[str, Any]

# By name: the command, the rows of the small input, and the flags for so many rows.
FEATURES: dict[str, tuple[str, int, Callable[[Inputs, int], Flags]]] = {
    "predict, text": ("predict", 200, lambda data, n: {"model": SST2, "dataset": data.reviews(n)}),
    "predict, images": ("predict", 50, lambda data, n: {"model": data.image_model, "dataset": data.images(n)}),
    "audit, text": ("audit", 200, lambda data, n: {"model": data.text_model, "dataset": data.posts(n)}),
    "audit, images": ("audit", 50, lambda data, n: {"model": data.image_model, "dataset": data.images(n)}),
    "audit, a table": ("audit", 4000, lambda data, n: {"model": data.table_model, "dataset": data.people(n)}),
    "audit, pairs of answers": ("audit", 40, lambda data, n: {"model": RERANKER, "dataset": data.pairs(n)}),
    "audit, no model": ("audit", 1500, lambda data, n: {"dataset": data.posts(n)}),
    "audit, predictions": (
        "audit",
        100_000,
        lambda data, n: {"predictions": data.predictions(n), "group_columns": ["site"]},
    ),
    "repair, removing": ("repair", 300, lambda data, n: data.repairing(n, shortcut=["family:identities"])),
    "repair, randomising": ("repair", 300, lambda data, n: data.repairing(n, shortcut=[data.found_word])),
    "repair, adjusting": ("repair", 300, lambda data, n: data.repairing(n, shortcut=["length"])),
    "repair, counter-examples": ("repair", 300, lambda data, n: data.repairing(n, counter_examples=data.failures)),
    "export": ("export", 1500, lambda data, n: {"dataset": data.posts(n), "shortcut": ["family:identities", "length"]}),
    "auto, text": ("train", 500, lambda data, n: {"dataset": data.posts(n), **FROZEN_AUTO}),
    "auto, images": ("train", 100, lambda data, n: {"dataset": data.images(n), "model": DINOV2, **FROZEN_AUTO}),
    "auto, sounds": ("train", 200, lambda data, n: {"dataset": data.sounds(n), "model": WHISPER, **FROZEN_AUTO}),
    "auto, a table": ("train", 4000, lambda data, n: {"dataset": data.people(n), "loss": "auto"}),
    "auto, vectors": ("train", 10_000, lambda data, n: {"dataset": data.vectors(n), "loss": "auto"}),
    "auto, pairs of answers": ("train", 200, lambda data, n: {"dataset": data.review_pairs(n), **FROZEN_AUTO}),
    "train, several labels": (
        "train",
        500,
        lambda data, n: {"dataset": data.emotions(n), "multi_label": True, "freeze_backbone": True},
    ),
    "train, top block": ("train", 300, lambda data, n: {"dataset": data.posts(n), "train_layers": 1}),
}


def by_command(name: str, flags: Flags) -> Cost:
    return command(name, flags | ({"output_file": "rows.csv"} if name in ("predict", "export") else {}))


def from_python(name: str, flags: Flags) -> Cost:
    if name == "predict":
        rows = "{dataset!r}" if Path(flags["model"]).exists() else "pd.read_csv({dataset!r}).text.tolist()"
        classify = "mc.load_result({model!r}).predict" if Path(flags["model"]).exists() else "mc.pipeline({model!r})"
        return python("-c", f"import hf_margctrl as mc, pandas as pd; {classify}({rows})".format(**flags))
    return python("-c", f"import hf_margctrl as mc; mc.{name}(**{flags!r})")


INTERFACES = {"command": by_command, "python": from_python}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data_root", type=Path, default=Path("data"))
    parser.add_argument("--only", nargs="+", choices=FEATURES, metavar="FEATURE", default=list(FEATURES))
    parser.add_argument("--times", type=int, default=1, help="multiplies both sizes")
    parser.add_argument("--interfaces", nargs="+", choices=INTERFACES, default=list(INTERFACES))
    parser.add_argument("--work_dir", type=Path, help="where the inputs stay (default: nowhere)")
    options, grew_too_much = parser.parse_args(), False
    interfaces = [INTERFACES[name] for name in options.interfaces]
    print("|feature|rows", *(f"seconds, {name}" for name in options.interfaces), "GB|", sep="|")
    with tempfile.TemporaryDirectory() as temporary:
        data = Inputs(options.data_root.resolve(), (options.work_dir or Path(temporary)).resolve())
        for feature in options.only:
            name, n_rows, flags_for = FEATURES[feature]
            sizes = n_rows * options.times, GROWTH * n_rows * options.times
            costs = [[run(name, flags_for(data, size)) for size in sizes] for run in interfaces]
            seconds = "|".join(f"{small.seconds:.1f} / {large.seconds:.1f}" for small, large in costs)
            memory = " / ".join(
                f"{max(cost.gigabytes for cost in of_size):.1f}" for of_size in zip(*costs, strict=True)
            )
            print(f"|{feature}|{sizes[0]:,}|{seconds}|{memory}|", flush=True)
            for small, large in costs:
                grew_too_much |= max(large.seconds / small.seconds, large.gigabytes / small.gigabytes) > MOST_GROWTH
    return int(grew_too_much)


if __name__ == "__main__":
    sys.exit(main())
