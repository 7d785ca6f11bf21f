"""The errors that the command line turns into one message and an exit status."""

import difflib
from collections.abc import Iterable
from typing import Any

MOST_CHOICES_LISTED = 40


class InputError(ValueError):
    """Bad input. The message names the cause and the cure."""


class GateFailed(Exception):
    """The work is done and stored, but its result is under a bar that the user set."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


class TrainingDiverged(RuntimeError):
    """The loss or the logits stopped being finite."""


class DataTooLarge(MemoryError):
    """Memory ran out while data was read, where no training flag would help."""

    def __init__(self, name: object) -> None:
        super().__init__(
            f"out of memory while reading {name}. Nothing was changed. Free some memory, or leave out rows or unused "
            "columns."
        )


def unknown(what: str, value: object, choices: Iterable[object]) -> InputError:
    """The error for a name that is not one of `choices`."""
    names = [str(choice) for choice in choices]
    closest = difflib.get_close_matches(str(value), names, n=1)
    hint = f" Did you mean {closest[0]!r}?" if closest else ""
    listed = ", ".join(names[:MOST_CHOICES_LISTED]) or "none"
    if len(names) > MOST_CHOICES_LISTED:
        listed += f" and {len(names) - MOST_CHOICES_LISTED} more"
    return InputError(f"Unknown {what} {value!r}.{hint} Valid choices: {listed}.")
