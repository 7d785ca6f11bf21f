"""How a dataclass field becomes a command-line flag."""

import dataclasses
import types
import typing
from collections.abc import Mapping
from typing import Any


def flag(default: Any, help: str, *, positional: bool = False) -> Any:
    """A field that `cli` exposes under its own name. Its annotation gives the type and the choices."""
    metadata = {"help": help, "positional": positional}
    if isinstance(default, list):
        return dataclasses.field(default_factory=default.copy, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def without_none(annotation: Any) -> Any:
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        return next(option for option in typing.get_args(annotation) if option is not type(None))
    return annotation


def with_lone_values(settings_class: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """A flag of the type `list[str] | str` holds a single value as itself, and is stored so."""
    annotations = typing.get_type_hints(settings_class)
    lone = [name for name in values if {str, list[str]} <= set(typing.get_args(annotations[name]))]
    return {**values, **{name: values[name][0] for name in lone if len(values[name]) == 1}}


def changed_flags(values: Any, *owners: type) -> dict[str, Any]:
    """The flags that `owners` declare, where the settings `values` do not have their defaults."""
    fields = [field for owner in owners for field in dataclasses.fields(owner) if "help" in field.metadata]
    return {field.name: value for field in fields if (value := getattr(values, field.name)) not in (field.default, [])}


def as_flags(values: Mapping[str, Any]) -> list[str]:
    flags = []
    for name, value in values.items():
        items = value if isinstance(value, list) else [] if value is True else [value]
        flags += [f"--{name}", *(str(item).lower() if isinstance(item, bool) else str(item) for item in items)]
    return flags


def assignments(values: Mapping[str, Any]) -> list[str]:
    """As `--hp` takes them, where a value may be one for each class."""

    def typed(value: Any) -> str:
        if isinstance(value, Mapping):
            return ",".join(f"{label}:{number}" for label, number in value.items())
        return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)

    return [f"{name}={typed(value)}" for name, value in values.items()]
