"""Timing whole processes, imports and all."""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

CHECKOUT = Path(__file__).resolve().parents[2]
SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
MINILM, DINOV2 = "sentence-transformers/all-MiniLM-L6-v2", "facebook/dinov2-small"


@dataclass(frozen=True)
class Cost:
    seconds: float
    gigabytes: float
    printed: str


def python(*arguments: Any, cache: Path | None = None, checkout: Path = CHECKOUT) -> Cost:
    """With no `cache`, from empty ones. Downloaded models stay."""
    with tempfile.TemporaryDirectory() as empty, tempfile.TemporaryFile("w+") as errors:
        environment = {
            "HF_MARGCTRL_CACHE": str(cache or empty),
            "HF_DATASETS_CACHE": empty,
            "PYTHONPATH": str(checkout),
        }
        command, started = [sys.executable, *map(str, arguments)], time.monotonic()
        options = {"cwd": empty, "env": os.environ | environment, "text": True}
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, **options) as process:
            printed = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            errors.seek(0)
            sys.exit(f"{shlex.join(command)} failed:\n{errors.read()[-2000:]}")
        return Cost(time.monotonic() - started, usage.ru_maxrss / 1e6, printed)


def command(name: str, flags: dict[str, Any], **options: Any) -> Cost:
    words = (
        word
        for flag, value in flags.items()
        for word in (f"--{flag}", *(value if isinstance(value, list) else [value]))
    )
    return python("-m", "hf_margctrl", name, *words, **options)
