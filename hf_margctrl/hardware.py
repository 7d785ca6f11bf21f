"""Which device and batch a run may use. Nothing here imports torch."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(frozen=True)
class Hardware:
    """What a run was told, for every model that it loads."""

    use_cpu: bool = False
    batch_size: int | None = None


_hardware = ContextVar("hardware", default=Hardware())  # noqa: B039 - it is frozen


@contextmanager
def running_on(hardware: Hardware) -> Iterator[None]:
    before = _hardware.set(hardware)
    try:
        yield
    finally:
        _hardware.reset(before)


def hardware() -> Hardware:
    return _hardware.get()
