"""Which device, batch, precision and cache a run may use. Nothing here imports torch."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Hardware:
    """What a run was told, for every model that it loads."""

    use_cpu: bool = False
    batch_size: int | None = None
    may_round: bool = True  # to bf16, on a processor. Not with a threshold, whose decisions may lie anywhere
    keeps_answers: bool = False  # a given model's, in the cache


_hardware = ContextVar("hardware", default=Hardware())  # noqa: B039 - it is frozen


@contextmanager
def running_on(hardware: Hardware) -> Iterator[None]:
    before = _hardware.set(hardware)
    try:
        yield
    finally:
        _hardware.reset(before)


def in_float32() -> AbstractContextManager[None]:
    return running_on(replace(hardware(), may_round=False))


def hardware() -> Hardware:
    return _hardware.get()
