"""What the real-data recipes share: a config file under the commands' usual flags, and trainers made from them."""

import argparse
import logging
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

import transformers

from hf_margctrl.api import preparing
from hf_margctrl.api.run.arguments import given_arguments, join_processes
from hf_margctrl.api.run.plan import build_trainer, plan_run
from hf_margctrl.api.run.preparation import Prepared
from hf_margctrl.errors import InputError, TrainingDiverged
from hf_margctrl.methods.choice import Choice
from hf_margctrl.settings.sweep import SweepSettings
from hf_margctrl.trainers.base import GroupTrainer

CONFIGS = Path(__file__).parents[1] / "configs"


def parser_for(description: str | None, config: str, other_flags: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description,
        epilog=f"It also takes {other_flags}, which override those in --config.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--config", default=str(CONFIGS / config), help="a YAML file of flags")
    return parser


def prepare(settings: SweepSettings) -> tuple[Prepared, dict[str, Any]]:
    """The data and the model, and the flags that override presets."""
    given = given_arguments(settings.training_flags)
    overrides = {"seed": settings.seeds[0], **settings.plan_flags, **given}
    return preparing.prepare(settings, join_processes(given).device), overrides


@contextmanager
def throwaway_trainer(prepared: Prepared, choice: Choice, changes: Mapping[str, Any]) -> Iterator[GroupTrainer]:
    """The trainer that `hf-margctrl train --select last` would use, but leaving no files."""
    plan = plan_run(prepared, choice, {**changes, "save_strategy": "no"}, select="last")
    with tempfile.TemporaryDirectory() as folder:
        yield build_trainer(prepared, plan, folder)


def setting_title(inputs: Mapping[str, Any]) -> str:
    """`inputs` has the `model` and `dataset` entries of `results.json`."""
    return f"{inputs['model']['name']} ({inputs['model']['mode']}) on {inputs['dataset']['name']}"


def run_as_script(main: Callable[[], None]) -> NoReturn:
    """Log and exit as `hf-margctrl` does."""
    transformers.logging.set_verbosity_error()
    logger = logging.getLogger("hf_margctrl")
    logger.handlers = [logging.StreamHandler()]
    logger.setLevel(logging.INFO)
    try:
        main()
    except (InputError, TrainingDiverged) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    sys.exit(0)
