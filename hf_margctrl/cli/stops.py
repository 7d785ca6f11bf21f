"""Why a command stopped through no fault of its input: Ctrl-C, a full disk or a lack of memory."""

import errno
import sys
import traceback
from collections.abc import Iterator

from hf_margctrl.errors import DataTooLarge, InputError

# Torch, Arrow, safetensors, datasets and SQLite drop the error number, so their words have to be read.
FULL_DISK = ("no space left on device", "disk quota exceeded", "not enough disk space", "database or disk is full")
FAILED_SAVE = ("unexpected pos", "iostream error", "pytorchstreamwriter failed writing")
NO_MEMORY = ("out of memory", "can't allocate memory", "cannot allocate memory", "not enough memory", "bad_alloc")
FREE_SPACE = "Make room for --output_dir and the caches, which HF_MARGCTRL_CACHE and HF_HOME can move."


def explain_stop(error: BaseException, kept: str, less_memory: str) -> tuple[int, str] | None:
    """The exit status and the message, or None for any other error.

    The whole chain is searched, because code that explains bad input also catches these and wraps them.
    """
    for cause in _chain(error):
        number, text = getattr(cause, "errno", None), "" if isinstance(cause, InputError) else str(cause).lower()
        is_runtime_error = isinstance(cause, RuntimeError)
        if isinstance(cause, KeyboardInterrupt):
            return 130, f"interrupted. {kept}"
        if isinstance(cause, DataTooLarge):
            return 1, f"error: {cause}"
        if number in (errno.ENOSPC, errno.EDQUOT) or _says(text, FULL_DISK):
            return 1, f"error: the disk is full. {FREE_SPACE} {kept}"
        if is_runtime_error and _says(text, FAILED_SAVE):
            return 1, f"error: a checkpoint cannot be written, most likely since the disk is full. {FREE_SPACE} {kept}"
        if isinstance(cause, MemoryError) or number == errno.ENOMEM or (is_runtime_error and _says(text, NO_MEMORY)):
            return 1, f"error: out of memory. Free some if you can. {kept} {less_memory}".rstrip()
    return None


def release_quietly(error: BaseException) -> None:
    """Drop what the stopped code still holds. Half-made objects, such as a DataLoader, print a traceback as they go."""
    hook, sys.unraisablehook = sys.unraisablehook, lambda ignored: None
    try:
        for cause in _chain(error):
            traceback.clear_frames(cause.__traceback__)
    finally:
        sys.unraisablehook = hook


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _says(text: str, phrases: tuple[str, ...]) -> bool:
    return any(phrase in text for phrase in phrases)
