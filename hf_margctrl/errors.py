"""The errors that the command line turns into one message and an exit status."""

import difflib
import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

MOST_CHOICES_LISTED = 40
LONGEST_HUB_REASON = 500
# Torch, Arrow, safetensors, datasets and SQLite drop the error number, so their words have to be read.
FULL_DISK = ("no space left on device", "disk quota exceeded", "not enough disk space", "database or disk is full")
FAILED_SAVE = ("unexpected pos", "iostream error", "pytorchstreamwriter failed writing")
FREE_SPACE = "Make room for --output_dir and the caches, which HF_MARGCTRL_CACHE and HF_HOME can move."


class InputError(ValueError):
    """Bad input. The message names the cause and the cure."""


class NoLabels(InputError):
    """The data has no evident labels, which an audit or a repair can do without."""


class FolderInUse(InputError):
    """Another run is writing to the output folder."""


class NoRoom(OSError):
    """A full disk, or a limit on a file's size, whichever library met it."""

    def __str__(self) -> str:
        return str(self.strerror)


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


def chain_of(error: BaseException | None) -> Iterator[BaseException]:
    """The error, and those that led to it."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def hub_reason(error: BaseException) -> str:
    """What the Hub itself said of a request, as a sentence to append to a message. Empty where it said nothing."""
    said = next(filter(None, (getattr(cause, "server_message", None) for cause in chain_of(error))), "")
    words = "".join(filter(str.isprintable, " ".join(said.split())))[:LONGEST_HUB_REASON]
    return f' The Hub says: "{words}"' if words else ""


def lost_connection(error: BaseException) -> bool:
    """By name, since the HTTP library of the Hub's client differs between its versions."""
    return any(kind.__name__ == "TransportError" for cause in chain_of(error) for kind in type(cause).__mro__)


def lack_of_room(error: BaseException) -> NoRoom | None:
    """The error in plain words, if that is what it tells of."""
    if isinstance(error, NoRoom):
        return error
    number, text = getattr(error, "errno", None), "" if isinstance(error, InputError) else str(error).lower()
    if number in (errno.ENOSPC, errno.EDQUOT) or any(phrase in text for phrase in FULL_DISK):
        return NoRoom(number or errno.ENOSPC, f"the disk is full. {FREE_SPACE}")
    if number == errno.EFBIG or "file too large" in text:
        cure = "Raise the limit (see `ulimit -f`), or write to a disk that takes larger files."
        return NoRoom(errno.EFBIG, f"a file is too large for the disk, or for the limit on file size. {cure}")
    if isinstance(error, RuntimeError) and any(phrase in text for phrase in FAILED_SAVE):
        cause = "a checkpoint cannot be written, most likely since the disk is full or file size is limited."
        return NoRoom(errno.ENOSPC, f"{cause} {FREE_SPACE}")
    return None


@contextmanager
def explaining_lack_of_room(kept: str = "") -> Iterator[None]:
    try:
        yield
    except Exception as error:
        lack = next(filter(None, map(lack_of_room, chain_of(error))), None)
        if lack is None or lack is error:
            raise
        raise NoRoom(lack.errno, f"{lack} {kept}".rstrip()) from error


def unknown(what: str, value: object, choices: Iterable[object]) -> InputError:
    """The error for a name that is not one of `choices`."""
    names = [str(choice) for choice in choices]
    closest = difflib.get_close_matches(str(value), names, n=1)
    hint = f" Did you mean {closest[0]!r}?" if closest else ""
    listed = ", ".join(names[:MOST_CHOICES_LISTED]) or "none"
    if len(names) > MOST_CHOICES_LISTED:
        listed += f" and {len(names) - MOST_CHOICES_LISTED} more"
    return InputError(f"Unknown {what} {value!r}.{hint} Valid choices: {listed}.")
