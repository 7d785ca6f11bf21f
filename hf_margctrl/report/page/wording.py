"""Numbers as the page's sentences give them."""

from collections.abc import Sequence

from hf_margctrl.report.terminal import percent


def share(value: float) -> str:
    return f"{percent(value)}%"


def span(interval: Sequence[float]) -> str:
    return " to ".join(map(percent, interval))


def signed(change: float) -> str:
    points = round(100 * change, 1)
    return f"{points:+.1f}".replace("-", "\N{MINUS SIGN}") if points else "0.0"


def signed_span(interval: Sequence[float]) -> str:
    return " to ".join(map(signed, interval))


def counted(count: int, noun: str) -> str:
    plural = "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{plural * (count != 1)}"
