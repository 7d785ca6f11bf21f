"""Find the shortcuts a classifier leans on, and train them out."""

import pkgutil
from pathlib import Path
from typing import Any

from hf_margctrl.methods import METHODS

__version__ = "0.3.0"

WORST_GROUP_METRIC = str(Path(__file__).parent / "metrics" / "worst_group_accuracy")

# Imported on first use, so that the command line and an audit of stored predictions never wait for torch.
# __init__.pyi gives editors their types.
_PUBLIC = {
    **{name: f"hf_margctrl.api:{name}" for name in ("audit", "repair", "train", "export", "load_result")},
    **{f"{kind}Result": f"hf_margctrl.api:{kind}Result" for kind in ("", "Audit", "Repair", "Train")},
    **{name: f"hf_margctrl.results.records:{name}" for name in ("Shortcut", "SplitScores", "Verdict")},
    **{name: f"hf_margctrl.errors:{name}" for name in ("GateFailed", "InputError")},
    "Cue": "hf_margctrl.shortcuts.cues.base:Cue",
    "GroupTrainer": "hf_margctrl.trainers.base:GroupTrainer",
    "pipeline": "hf_margctrl.api.serving:pipeline",
    "load_model": "hf_margctrl.models.loading:load_model",
    **{method.trainer_name: method.trainer for method in METHODS.values()},
    **{method.config.__name__: f"{method.config.__module__}:{method.config.__name__}" for method in METHODS.values()},
}

__all__ = ["WORST_GROUP_METRIC", *_PUBLIC]


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return pkgutil.resolve_name(_PUBLIC[name])


def __dir__() -> list[str]:
    return sorted(__all__)
