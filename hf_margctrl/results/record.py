"""The base of every part of `results.json`."""

import types
import typing
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self, dataclass_transform


@dataclass_transform(kw_only_default=True, eq_default=False)
class Record(dict[str, Any]):
    """Typed attributes over the stored keys.

    It stays a dict, so it is its own JSON, keeps the keys of other releases, and can be indexed as released code does.
    A key that is absent reads as its attribute's default.
    """

    _readers: ClassVar[dict[str, Callable[[Any], Any]]] = {}

    def __init_subclass__(cls) -> None:
        cls._readers = dict(cls._readers)
        for name, annotation in vars(cls).get("__annotations__", {}).items():
            if reader := _reader_for(annotation):
                cls._readers[name] = reader
            setattr(cls, name, _attribute(name, vars(cls).get(name, AttributeError)))

    def __init__(self, **values: Any) -> None:
        super().__init__(values)
        for name, read in self._readers.items():
            if values.get(name) is not None:
                self[name] = read(values[name])

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> Self:
        return stored if isinstance(stored, cls) else cls(**stored)


def _attribute(name: str, default: Any) -> property:
    def read(record: Record) -> Any:
        if name not in record and default is AttributeError:
            raise AttributeError(f"This {type(record).__name__} has no {name}.")
        return record.get(name, default)

    return property(read, lambda record, value: record.__setitem__(name, value))


def _reader_for(annotation: Any) -> Callable[[Any], Any] | None:
    """What turns a stored value into this type, where that holds records."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is None:
        return getattr(annotation, "of", None)
    if origin in (types.UnionType, typing.Union):
        return _reader_for(arguments[0])
    if not (read := _reader_for(arguments[-1])):
        return None
    if origin is dict:
        return lambda stored: {key: None if value is None else read(value) for key, value in stored.items()}
    return lambda stored: [read(item) for item in stored]
