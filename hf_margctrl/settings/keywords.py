"""Keyword arguments as settings, checked as their flags would be."""

import dataclasses
import os
import typing
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any, Literal, TypeVar

from hf_margctrl.errors import InputError, unknown
from hf_margctrl.settings.flags import assignments, with_lone_values, without_none

Settings = TypeVar("Settings")
ACCEPTED: dict[type, Any] = {bool: bool, int: Integral, float: Real, str: (str, os.PathLike, Real)}


def settings_from(settings_class: type[Settings], keywords: Mapping[str, Any]) -> Settings:
    """One value may stand for a list of one, and a dict for `name=value` pairs. None leaves the default."""
    annotations = typing.get_type_hints(settings_class)
    declared = [field.name for field in dataclasses.fields(settings_class)]  # type: ignore[arg-type]
    values = {
        name: _checked(name, keywords[name], annotations[name]) for name in declared if keywords.get(name) is not None
    }
    others = {name: value for name, value in keywords.items() if name not in declared}
    if others and "training_values" not in declared:
        raise unknown("keyword", next(iter(others)), declared)
    return settings_class(**with_lone_values(settings_class, values) | ({"training_values": others} if others else {}))


def _checked(name: str, value: Any, annotation: Any) -> Any:
    annotation = without_none(annotation)
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is list:
        is_one = isinstance(value, str) or not isinstance(value, Iterable)
        items = assignments(value) if isinstance(value, Mapping) else [value] if is_one else value
        return [_checked(name, item, arguments[0]) for item in items]
    if origin is Literal and value not in arguments:
        raise unknown(f"value of {name}:", value, arguments)
    if origin is None and not isinstance(value, ACCEPTED[annotation]):
        raise InputError(f"{name} takes a value of the type {annotation.__name__}, not {value!r}.")
    return value if origin else annotation(value)
