"""Other libraries' private names change without notice, so only the compatibility modules use them."""

import ast
from pathlib import Path

from transformers import Trainer

PACKAGE = Path(__file__).parents[1] / "hf_margctrl"
COMPATIBILITY = {"compat.py", "trainers/compat.py"}
DOCUMENTED = {"_replace", "_asdict", "_fields"}  # of named tuples
LOOK_UPS = {"getattr", "setattr", "hasattr", "pop", "get"}


def names_in(tree):
    """The attributes that a module defines, and those that it uses, with imports and keyword arguments."""
    defined, used = set(), set()
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name=name) | ast.Name(id=name, ctx=ast.Store()):
                defined.add(name)
            case ast.Attribute(value=ast.Name(id="self"), attr=name, ctx=ast.Store()):
                defined.add(name)
            case ast.Attribute(attr=name) | ast.keyword(arg=str(name)):
                used.add(name)
            case ast.Import(names=names):
                used |= {part for alias in names for part in alias.name.split(".")}
            case ast.ImportFrom(module=str(module), names=names):
                used |= {*module.split("."), *(alias.name for alias in names)}
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name), args=arguments) if name in LOOK_UPS:
                used |= {str(argument.value) for argument in arguments[:2] if isinstance(argument, ast.Constant)}
    return defined, used


def foreign_private_names(sources):
    """By module, the private names that it uses and no module defines, and those of `Trainer` that it overrides."""
    modules = {path: names_in(ast.parse(source)) for path, source in sources.items()}
    ours = DOCUMENTED.union(*(defined for defined, _ in modules.values()))
    found = {}
    for path, (defined, used) in modules.items():
        foreign = (used - ours) | (defined & set(vars(Trainer)) if "Trainer)" in sources[path] else set())
        if private := {name for name in foreign if name.startswith("_") and not name.endswith("__")}:
            found[path] = private
    return found


def test_each_way_of_using_a_private_name_is_found():
    source = """
from library._inner import _helper
class Ours(Trainer):
    def _save_checkpoint(self, data):
        self._own = data._fingerprint, getattr(data, "_instances"), load(_quiet=True), self._train_batch_size
        return self._own._replace(name=self.__class__)
"""
    expected = {"_inner", "_helper", "_save_checkpoint", "_fingerprint", "_instances", "_quiet", "_train_batch_size"}
    assert foreign_private_names({"example": source}) == {"example": expected}


def test_only_the_compatibility_modules_use_private_names():
    sources = {path.relative_to(PACKAGE).as_posix(): path.read_text("utf-8") for path in PACKAGE.rglob("*.py")}
    found = foreign_private_names({path: source for path, source in sources.items() if path not in COMPATIBILITY})
    assert found == {}
