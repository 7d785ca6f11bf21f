"""One row of a user's data, as the page shows it."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Example:
    text: str | None = None
    thumbnail: bytes | None = None  # a small JPEG


ExampleOf = Callable[[str], Example | None]
