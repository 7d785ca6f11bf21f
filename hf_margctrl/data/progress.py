"""The bar that any long piece of work shows, with its time left."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm.auto import tqdm

from hf_margctrl.data.processes import is_main_process

SECONDS_BEFORE_SHOWN, SECONDS_BETWEEN_LOGGED = 2, 15


def progress(
    doing: str, unit: str, items: Iterable[Any] | None = None, total: int | None = None, quiet: bool = False
) -> tqdm:
    """Quick work shows none, and a log file gets it seldom."""
    is_watched = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
    pace = {} if is_watched else dict.fromkeys(("delay", "mininterval", "maxinterval"), SECONDS_BETWEEN_LOGGED)
    options = {"delay": SECONDS_BEFORE_SHOWN, "disable": quiet or not is_main_process()} | pace
    return tqdm(items, doing, total, leave=False, unit=unit, **options)
