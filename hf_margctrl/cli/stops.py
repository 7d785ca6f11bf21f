"""Why a command stopped through no fault of its input: Ctrl-C, a full disk or a lack of memory."""

import errno
import sys
import traceback

from hf_margctrl.errors import DataTooLarge, InputError, chain_of, lack_of_room

NO_MEMORY = ("out of memory", "can't allocate memory", "cannot allocate memory", "not enough memory", "bad_alloc")


def explain_stop(error: BaseException, kept: str, less_memory: str) -> tuple[int, str] | None:
    """The exit status and the message, or None for any other error.

    The whole chain is searched, because code that explains bad input also catches these and wraps them.
    """
    for cause in chain_of(error):
        number, text = getattr(cause, "errno", None), "" if isinstance(cause, InputError) else str(cause).lower()
        is_runtime_error = isinstance(cause, RuntimeError)
        if isinstance(cause, KeyboardInterrupt):
            return 130, f"interrupted. {kept}"
        if isinstance(cause, DataTooLarge):
            return 1, f"error: {cause}"
        if lack := lack_of_room(cause):
            return 1, f"error: {lack} {kept}"
        if isinstance(cause, MemoryError) or number == errno.ENOMEM or (is_runtime_error and _says(text, NO_MEMORY)):
            return 1, f"error: out of memory. Free some if you can. {kept} {less_memory}".rstrip()
    return None


def release_quietly(error: BaseException) -> None:
    """Drop what the stopped code still holds. Half-made objects, such as a DataLoader, print a traceback as they go."""
    hook, sys.unraisablehook = sys.unraisablehook, lambda ignored: None
    try:
        for cause in chain_of(error):
            traceback.clear_frames(cause.__traceback__)
    finally:
        sys.unraisablehook = hook


def _says(text: str, phrases: tuple[str, ...]) -> bool:
    return any(phrase in text for phrase in phrases)
