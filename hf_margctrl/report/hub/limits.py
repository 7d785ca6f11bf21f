"""Waiting until the Hub takes requests again, for as long as it says."""

import logging
import re
import time
from collections.abc import Callable
from typing import Any, TypeVar

from hf_margctrl.errors import chain_of, hub_reason

logger = logging.getLogger(__name__)

Answer = TypeVar("Answer")

# Commits are counted by the hour, so that is the longest that the Hub can ask for.
LONGEST_WAIT_SECONDS = 75 * 60
GUESSED_WAITS = (1, 2, 4, 8, 8, 8, 8, 8, 8, 8)  # in seconds, where it does not say
SECONDS_IN = {"second": 1, "minute": 60, "hour": 3600}


def waiting_out_limits(request: Callable[[], Answer]) -> Answer:
    guesses, waited = iter(GUESSED_WAITS), 0
    while True:
        try:
            return request()
        except Exception as error:
            if (response := limiting_response(error)) is None:
                raise
            seconds = _asked_wait(response.headers, hub_reason(error)) or next(guesses, None)
            if seconds is None or (waited := waited + seconds) > LONGEST_WAIT_SECONDS:
                raise
            logger.warning("The Hub is limiting requests, so this waits %d s.%s", seconds, hub_reason(error))
        time.sleep(seconds)


def limiting_response(error: BaseException) -> Any:
    """The Hub's HTTP 429 behind the error, or None."""
    responses: Any = (getattr(cause, "response", None) for cause in chain_of(error))
    return next((response for response in responses if getattr(response, "status_code", None) == 429), None)


def _asked_wait(headers: Any, reason: str) -> int | None:
    """The limit on commits is told only in words, as in "You can retry this action in about 1 hour"."""
    if (after := headers.get("Retry-After", "").strip()).isdigit():
        return int(after) + 1
    if spent := re.search(r"\br=0\s*;\s*t=(\d+)", headers.get("RateLimit", "")):
        return int(spent[1]) + 1
    if told := re.search(r"(?:retry|again)\b[^.]*? in (?:about )?(\d+) (second|minute|hour)", reason):
        return int(told[1]) * SECONDS_IN[told[2]] + 1
    return None
