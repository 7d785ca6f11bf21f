"""A user's own method: a subclass of `GroupTrainer`, which needs no declaration."""

import dataclasses
import importlib.util
import inspect
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import xxhash

from hf_margctrl.errors import InputError, unknown
from hf_margctrl.methods import METHODS
from hf_margctrl.methods.declaration import Method, hyperparameter

PLAIN_VALUES = (bool, int, float, str)
_GIVEN: dict[str, Method] = {}  # by their specs, the classes that were passed as objects


def method_named(spec: str, what: str = "loss") -> Method:
    """A declared method's name, or `my_file.py:MyTrainer`."""
    if known := METHODS.get(spec) or _GIVEN.get(spec):
        return known
    file, _, name = spec.rpartition(":")
    if not (file or spec).endswith(".py"):
        raise unknown(what, spec, METHODS)
    if not (path := Path(file).expanduser()).is_file():
        raise InputError(f"Cannot find the method {spec!r}. Name a file and its class, as in my_file.py:MyTrainer.")
    members = vars(_module_in(path.resolve(), path.read_bytes()))
    trainers = [key for key, member in members.items() if _is_a_trainer(member) and not _is_ours(member)]
    if name not in trainers:
        raise unknown(f"subclass of hf_margctrl.GroupTrainer in {file}:", name, trainers)
    return dataclasses.replace(method_of(members[name]), trainer=spec)


def spec_of(loss: Any) -> Any:
    """What `--loss` would be for a trainer class. Anything else is left as it is."""
    if not isinstance(loss, type):
        return loss
    if not _is_a_trainer(loss):
        raise InputError(f"{loss.__name__} is no subclass of hf_margctrl.GroupTrainer. Derive it from that class.")
    if (method := method_of(loss)).extends:
        _GIVEN[method.spec] = method
    return method.spec


@cache
def method_of(trainer: Any) -> Method:
    if _is_ours(trainer):
        return METHODS[trainer.method_name]
    base = next(filter(_is_ours, trainer.__mro__))
    extended, defaults = METHODS.get(trainer.method_name) or METHODS[base.method_name], _defaults_of(trainer, base)
    fields = [(name, _type_of(trainer, name, value), hyperparameter(value, name)) for name, value in defaults.items()]
    name = trainer.__name__ if trainer.method_name in METHODS else trainer.method_name
    file = getattr(sys.modules.get(trainer.__module__), "__file__", None)
    return dataclasses.replace(
        extended,
        name=name,
        title=name,
        summary="your own method",
        trainer=f"{Path(file).name if file else trainer.__module__}:{trainer.__name__}",
        config=dataclasses.make_dataclass(f"{name}Config", fields, bases=(extended.config,), frozen=True, kw_only=True),
        several_labels=extended.several_labels if base.__name__ != "GroupTrainer" else None,
        extends=extended,
        given_class=trainer,
        code=xxhash.xxh3_64_hexdigest(Path(file).read_bytes()) if file else None,
    )


def _defaults_of(trainer: type, base: type) -> dict[str, Any]:
    """Its class attributes, and the keywords of its `__init__`, that are plain values and new."""
    defaults: dict[str, Any] = {}
    for owner in reversed(trainer.__mro__[: trainer.__mro__.index(base)]):
        keywords = inspect.signature(vars(owner).get("__init__", lambda: None)).parameters
        defaults |= vars(owner) | {name: keyword.default for name, keyword in keywords.items()}
    owners: Sequence[Any] = base.__mro__[:-1]
    taken = {name for owner in owners for name in (*vars(owner), *inspect.signature(owner.__init__).parameters)}
    return {
        name: value
        for name, value in defaults.items()
        if isinstance(value, PLAIN_VALUES) and not name.startswith("_") and name not in taken
    }


def _type_of(trainer: Any, name: str, default: Any) -> type:
    keyword = inspect.signature(trainer.__init__).parameters.get(name)
    annotated = keyword.annotation if keyword else getattr(trainer, "__annotations__", {}).get(name)
    return float if annotated in (float, "float") else type(default)


@cache
def _module_in(path: Path, content: bytes) -> Any:
    spec = importlib.util.spec_from_file_location(f"user_method_{xxhash.xxh3_64_hexdigest(content)}", path)
    assert spec
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        exec(compile(content, path, "exec"), vars(module))  # cached bytecode would miss an edit within the same second
    except Exception as error:
        raise InputError(f"{path.name} could not be run ({type(error).__name__}: {error}). Correct it.") from error
    return module


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith("hf_margctrl.")


def _is_a_trainer(member: Any) -> bool:
    return isinstance(member, type) and any(
        _is_ours(kind) and kind.__name__ == "GroupTrainer" for kind in member.__mro__
    )
