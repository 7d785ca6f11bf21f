"""What a cue is, and how it survives JSON."""

import base64
import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, dataclass_transform

import numpy as np

from hf_margctrl.cues.evidence import Evidence
from hf_margctrl.errors import InputError

YES, NO = "yes", "no"
UNKNOWN = ""  # the value of a row that a column leaves empty


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(field,))
@dataclass(frozen=True, eq=False, repr=False)
class Cue:
    """A named rule that gives each row a value. It never reads the label, so it applies to any rows.

    The audit proposes cues, `--shortcut` names them, and repair takes either. A kind of cue is a subclass whose
    annotations are its fields, of plain data. It overrides `holds` or, with more values than yes and no, `values`.
    """

    kind: str  # what it reads: one of the audit's `--cue_kinds`
    name: str
    subject: str  # of the cues with one subject, only the strongest is reported
    is_absence: bool = field(default=False, kw_only=True)  # of a word or a colour

    _types: ClassVar[dict[str, type["Cue"]]] = {}
    stored_as: ClassVar[str]

    def __init_subclass__(cls, stored_as: str | None = None) -> None:
        dataclass(frozen=True, eq=False, repr=False)(cls)
        if stored_as:
            cls.stored_as, Cue._types[stored_as] = stored_as, cls

    def holds(self, evidence: Evidence) -> np.ndarray:
        raise TypeError(f"The cue {self.name!r} has more values than yes and no.")

    def values(self, evidence: Evidence) -> np.ndarray:
        """Each row's value, as text."""
        return np.where(self.holds(evidence), YES, NO)

    def alternatives(self, evidence: Evidence, rows: np.ndarray) -> Iterator["Cue"]:
        """The yes-or-no cues that this one is made of."""
        yield self

    def may_be_evidence(self, evidence: Evidence) -> bool:
        """Whether it could just describe the shape of the thing that is being classified."""
        return False

    @property
    def spec(self) -> str | None:
        """What `--shortcut` takes for it. None where only a stored audit can name it."""
        return None

    def to_json(self) -> dict[str, Any]:
        stored = {entry.name: _stored(getattr(self, entry.name)) for entry in dataclasses.fields(self)}
        return {"type": self.stored_as, **stored}

    @staticmethod
    def from_json(stored: Mapping[str, Any]) -> "Cue":
        try:
            return Cue._types[stored["type"]](**{key: _read(stored[key]) for key in stored if key != "type"})
        except (KeyError, TypeError, ValueError) as error:
            raise InputError("A stored cue is damaged, or a later release wrote it. Repeat the audit.") from error

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Cue) and self.to_json() == other.to_json()

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f"Cue({self.name!r})"


class ChoiceCue(Cue):
    """A cue with a few values. For an audit, `only` makes it the yes-or-no cue of one of them."""

    only: str | None = field(default=None, kw_only=True)

    @property
    def choices(self) -> tuple[str, ...]:
        raise NotImplementedError

    def chosen(self, evidence: Evidence) -> np.ndarray:
        """Each row's choice, or `UNKNOWN`."""
        raise NotImplementedError

    def holds(self, evidence: Evidence) -> np.ndarray:
        return self.chosen(evidence) == self.only

    def values(self, evidence: Evidence) -> np.ndarray:
        return self.chosen(evidence)

    def alternatives(self, evidence: Evidence, rows: np.ndarray) -> Iterator[Cue]:
        for choice in self.choices:
            name, subject = (f"{own}: {choice}" for own in (self.name, self.subject))
            yield self if self.only else dataclasses.replace(self, name=name, subject=subject, only=choice)


def _stored(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        content = base64.b64encode(value.tobytes()).decode()
        return {"dtype": value.dtype.str, "shape": list(value.shape), "base64": content}
    return list(value) if isinstance(value, tuple) else value


def _read(value: Any) -> Any:
    if isinstance(value, Mapping):
        return np.frombuffer(base64.b64decode(value["base64"]), value["dtype"]).reshape(value["shape"])
    return tuple(value) if isinstance(value, list) else value
