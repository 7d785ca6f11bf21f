"""How a cue survives JSON. What it does is in `shortcuts.cues`, where each kind registers itself here."""

import base64
import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, dataclass_transform

import numpy as np

from hf_margctrl.errors import InputError


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(field,))
@dataclass(frozen=True, eq=False, repr=False)
class Rule:
    """A subclass's annotations are its fields, of plain data."""

    kind: str  # one of the audit's `--cue_kinds`
    name: str
    subject: str  # of the cues with one subject, only the strongest is reported
    is_absence: bool = field(default=False, kw_only=True)  # of a word or a colour
    # By the user, so that it may be saved with a model. It is never stored: a found word may be somebody's name.
    is_typed: bool = field(default=False, kw_only=True)

    types: ClassVar[dict[str, Any]] = {}
    stored_as: ClassVar[str]

    def __init_subclass__(cls, stored_as: str | None = None) -> None:
        dataclass(frozen=True, eq=False, repr=False)(cls)
        if stored_as:
            cls.stored_as, Rule.types[stored_as] = stored_as, cls

    def to_json(self) -> dict[str, Any]:
        names = [entry.name for entry in dataclasses.fields(self) if entry.name != "is_typed"]
        return {"type": self.stored_as} | {name: _stored(getattr(self, name)) for name in names}

    @staticmethod
    def from_json(stored: Mapping[str, Any]) -> Any:
        fields = stored.keys() - {"type", "is_typed"}
        try:
            return Rule.types[stored["type"]](**{name: _read(stored[name]) for name in fields})
        except (KeyError, TypeError, ValueError) as error:
            raise InputError("A stored cue is damaged, or a later release wrote it. Repeat the audit.") from error

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Rule) and self.to_json() == other.to_json())

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f"Cue({self.name!r})"


def _stored(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        content = base64.b64encode(value.tobytes()).decode()
        return {"dtype": value.dtype.str, "shape": list(value.shape), "base64": content}
    return list(value) if isinstance(value, tuple) else value


def _read(value: Any) -> Any:
    if isinstance(value, Mapping):
        return np.frombuffer(base64.b64decode(value["base64"]), value["dtype"]).reshape(value["shape"])
    return tuple(value) if isinstance(value, list) else value
