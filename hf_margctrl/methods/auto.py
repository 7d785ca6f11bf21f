"""The method that chooses a method."""

import re

from hf_margctrl.errors import InputError
from hf_margctrl.methods.declaration import MethodConfig, declare, hyperparameter

MINUTES_IN = {"s": 1 / 60, "m": 1.0, "min": 1.0, "h": 60.0}


@declare(
    "auto",
    "finds shortcuts and cures them, or else keeps ERM",
    paper="this project",
    module="trainers.auto.trainer",
    tunes_itself=True,
    several_labels="in turn",
)
class AutoConfig(MethodConfig):
    """Each round gives ERM one trial, and the other candidates one.

    By default a head gets 26 rounds, and a whole model 1.

    Heads are cross-validated in 5 folds, or in 2 from 5 million rows times classes. ERM tries penalties and class
    balancing, and the others are the cures of each shortcut, or SD if there is none. A whole model gets at most 6
    rounds, after the heads; later rounds try the other balancing, margin losses and learning rates. Under a time limit
    the first round always runs, but a large head stops where it is. A benchmark's other columns are never searched,
    since they may restate its groups.
    """

    rounds: int | None = hyperparameter(None, "the most rounds; the same as --budget 3", at_least=1)
    minutes: float | None = hyperparameter(None, "no round starts that would end later; as --budget 30m", above=0)


def parse_budget(text: str) -> dict[str, float]:
    found = re.fullmatch(r"(\d+)|(\d*\.?\d+) ?(s|m|min|h)", text.strip().lower())
    if not found or not float(found[1] or found[2]):
        raise InputError(f"--budget is a number of trials, such as 3, or a time, such as 90s, 30m or 2h, not {text!r}.")
    return {"rounds": int(found[1])} if found[1] else {"minutes": float(found[2]) * MINUTES_IN[found[3]]}
