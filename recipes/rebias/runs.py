"""What the recipes in this folder share: `hf-margctrl train` runs that are skipped once finished, and tables."""

import argparse
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from hf_margctrl.cli import main, parse_settings
from hf_margctrl.files import write_text
from hf_margctrl.results.stored import RESULTS_FILE, read_results
from hf_margctrl.results.wording import percent

TWO_MODEL_METHODS = ("erm", "biased", "rebias", "rubi", "learned-mixin", "hex")


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--output_dir", type=Path, required=True)
    return parser


def method_flags(method: str) -> list[str]:
    """A method may carry hyperparameters, as in rebias,hsic_weight=3."""
    loss, *hyperparameters = method.split(",")
    return ["--loss", loss, *(["--hp", *hyperparameters] if hyperparameters else [])]


def finished_run(folder: Path, flags: Sequence[Any]) -> dict[str, Any]:
    """The results in `folder`, after training with these flags if it has none."""
    is_finished = (folder / RESULTS_FILE).exists()
    if not is_finished and (status := main(["train", *map(str, flags), "--output_dir", str(folder)])):
        sys.exit(status)
    return read_results(folder)


def run_methods(description: str | None, data_flags: Sequence[str]) -> tuple[Path, dict[str, dict[str, Any]]]:
    """The command line's --output_dir, and the last epoch's results for each of its --methods."""
    parser = parser_for(description)
    parser.add_argument("--methods", nargs="+", default=["erm", "biased", "rebias", "rubi", "learned-mixin"])
    options, flags = parser.parse_known_args()
    shared = [*data_flags, "--select", "last", *flags]
    runs = {name: finished_run(options.output_dir / name, [*method_flags(name), *shared]) for name in options.methods}
    return options.output_dir, runs


def accuracy_on(run: dict[str, Any], split: str) -> str:
    return percent(run["splits"].get(split, {}).get("accuracy"))


def prepare(flags: Sequence[Any]) -> tuple[Any, dict[str, Any]]:
    """The data and model that `hf-margctrl train` would use with these flags, and those that override presets."""
    from hf_margctrl.api import preparing
    from hf_margctrl.api.run.arguments import given_arguments, join_processes
    from hf_margctrl.cli.memory import keep_freed_memory

    keep_freed_memory()
    settings = parse_settings("train", list(map(str, flags)))
    given = given_arguments(settings.training_flags)
    return preparing.prepare(settings, join_processes(given).device), settings.plan_flags | given


def write_table(path: Path, heading: Sequence[Any], rows: Iterable[Sequence[Any]]) -> None:
    """Print a Markdown table, and store it."""
    lines = [heading, ["---"] * len(heading), *rows]
    text = "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)
    write_text(path, text)
    print(text)
