"""`--loss auto` with its defaults and no group label, on data with and without a shortcut.

    python recipes/auto/benchmarks.py --data_root DATA --output_dir runs/auto

DATA holds waterbirds, hatexplain and mnist in their original layouts. The groups serve only to score the test split.
Finished runs are not repeated.

Whole test splits are scored. Seeds change the folds and the clusters' starts, not the splits.
"""

import argparse
import sys
from pathlib import Path
from statistics import mean, stdev
from typing import Any

import pandas as pd

from hf_margctrl.cli import main as hf_margctrl
from hf_margctrl.results.stored import RESULTS_FILE, read_results

DINO, RESNET = "--freeze_backbone --model facebook/dinov2-small", "--freeze_backbone --model timm/resnet50.a1_in1k"
WATERBIRDS, BIASED = "--dataset waterbirds --data_dir {data}/waterbirds", "--validation_from_train 0.2"
MINILM = "--freeze_backbone --model sentence-transformers/all-MiniLM-L6-v2"
WITH_A_SHORTCUT = {
    "dinov2-biased": f"{WATERBIRDS} {DINO} {BIASED}",
    "dinov2-official": f"{WATERBIRDS} {DINO}",
    "resnet50-biased": f"{WATERBIRDS} {RESNET} {BIASED}",
    "resnet50-official": f"{WATERBIRDS} {RESNET}",
    "hatexplain": f"--dataset hatexplain --data_dir {{data}}/hatexplain {MINILM}",
    "linear": "--dataset linear",
    "mnist": "--dataset biased-mnist --dataset_config rho=0.98 --data_dir {data}/mnist --model convnet-small",
}
WITHOUT = {
    "linear-no-shortcut": "--dataset linear --dataset_config rho=0.5,test_rho=0.5",
    "dinov2-no-shortcut": f"--dataset {{output}}/even.csv --group_columns place {DINO}",
    "resnet50-no-shortcut": f"--dataset {{output}}/even.csv --group_columns place {RESNET}",
}


def write_even_waterbirds(folder: Path, path: Path) -> None:
    """Waterbirds' validation and test splits have backgrounds that tell nothing. The first becomes the training set."""
    rows = pd.read_csv(folder / "metadata.csv").query("split > 0")
    images = [str(folder.resolve() / name) for name in rows["img_filename"]]
    columns = {"label": rows["y"], "place": rows["place"], "split": rows["split"].map({1: "train", 2: "test"})}
    pd.DataFrame({"image": images, **columns}).to_csv(path, index=False)


def runs_of(task: str, loss: str, options: argparse.Namespace) -> list[dict[str, Any]]:
    words = (WITH_A_SHORTCUT | WITHOUT)[task].split()
    flags = [word.format(data=options.data_root, output=options.output_dir) for word in words]
    flags += ["--loss", loss, "--select", "label-balanced", "--disable_tqdm", "true"]
    folders = {seed: options.output_dir / f"{task}_{loss}_{seed}" for seed in options.seeds}
    for seed, folder in folders.items():
        own = ["--seed", str(seed), "--output_dir", str(folder)]
        if not (folder / RESULTS_FILE).exists() and (status := hf_margctrl(["train", *flags, *own])):
            sys.exit(status)
    return [read_results(folder) for folder in folders.values()]


def spread(splits: list[dict[str, Any]], score: str) -> str:
    values = [100 * split[f"{score}_accuracy"] for split in splits]
    return f"{mean(values):.1f}" + (f" ± {stdev(values):.1f}" if len(values) > 1 else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data_root", type=Path, default=Path("data"))
    parser.add_argument("--output_dir", type=Path, required=True)
    parser.add_argument("--tasks", nargs="+", choices=[*WITH_A_SHORTCUT, *WITHOUT], default=WITH_A_SHORTCUT | WITHOUT)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    options.output_dir.mkdir(parents=True, exist_ok=True)
    if any("even.csv" in WITHOUT.get(task, "") for task in options.tasks):
        write_even_waterbirds(options.data_root / "waterbirds", options.output_dir / "even.csv")
    lines = ["task | model | worst-group | label-balanced | seconds | verdicts", " | ".join(["---"] * 6)]
    for task in options.tasks:
        runs = runs_of(task, "auto", options)
        models = {"auto": [run["splits"]["test"] for run in runs], "its ERM": [run["verdict"]["erm"] for run in runs]}
        if task in WITHOUT:
            models["--loss erm"] = [run["splits"]["test"] for run in runs_of(task, "erm", options)]
        notes = [
            f"{max(run['seconds']['total'] for run in runs):.0f}",
            ", ".join(r["verdict"]["outcome"] for r in runs),
        ]
        for name, splits in models.items():
            scores = [spread(splits, "worst_group"), spread(splits, "label_balanced")]
            lines.append(" | ".join([task, name, *scores, *(notes if name == "auto" else ["", ""])]))
    table = "".join(f"| {line} |\n" for line in lines)
    (options.output_dir / "table.md").write_text(table, encoding="utf-8")
    print(table)


if __name__ == "__main__":
    main()
