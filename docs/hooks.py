"""MkDocs hooks that draw the reference from the code, and bring README.md and CONTRIBUTING.md into the site.

A page asks for a part of `GENERATORS` with a line such as `<!-- generated: commands -->`. Nothing here imports torch.
"""

import ast
import dataclasses
import html
import inspect
import pkgutil
import re
import typing
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import griffe
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

import hf_margctrl
from hf_margctrl.cli import COMMANDS, PASSED_ON
from hf_margctrl.data.benchmarks import BENCHMARKS
from hf_margctrl.methods import FAMILIES, METHODS
from hf_margctrl.methods.declaration import DECLARED, ByFrequency, Method
from hf_margctrl.results import rates, records
from hf_margctrl.results.record import Record
from hf_margctrl.settings.flags import without_none

ROOT = Path(__file__).parents[1]
PAGES_FROM_ROOT = {"README.md": "index.md", "CONTRIBUTING.md": "contributing.md"}
FAMILY_TITLES = {
    "margin": "Margin losses",
    "baselines_balancing": "Balancing",
    "baselines_inferring": "Inferring groups",
    "baselines_last_layer": "Refitting the head",
    "rebias": "Two-model methods",
    "auto": "Automatic choice",
}
REGIMES = {"head": "a frozen backbone", "image": "an image model", "text": "a text model", "scratch": "a new network"}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for source, page in PAGES_FROM_ROOT.items():
        text = re.sub(r'(\]\(|src=")docs/', r"\1", (ROOT / source).read_text(encoding="utf-8"))
        for other, its_page in PAGES_FROM_ROOT.items():
            text = text.replace(f"]({other}", f"]({its_page}")
        files.append(File.generated(config, page, content=text))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    return re.sub(r"<!-- generated: (\w+) -->", lambda found: "\n\n".join(GENERATORS[found[1]]()), markdown)


class ArgumentLists(griffe.Extension):
    """Turns a docstring's `name: meaning` lines into a list, where Markdown would run them together."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            obj.docstring.value = re.sub(r"(?m)^([a-z_]+(?:, [a-z_]+)*): ", r"- `\1`: ", obj.docstring.value)


def commands() -> Iterator[str]:
    """A section of flags that several commands share stands once, after them."""
    settings = {name: pkgutil.resolve_name(command.settings) for name, command in COMMANDS.items()}
    shared: dict[type, None] = {}
    for name, own in settings.items():
        parents = [owner for owner in own.__mro__[1:] if _own_flags(owner)]
        shared |= dict.fromkeys(parents)
        yield f"## {name}"
        yield _sentence(COMMANDS[name].summary)
        yield _flag_table(own)
        others = [f"[{_section(owner).lower()}](#{owner.__name__.lower()})" for owner in parents]
        others += ["`TrainingArguments`"] if PASSED_ON in own.__dataclass_fields__ else []
        if others:
            yield f"It also takes the flags of: {'; '.join(others)}."
    yield "## Shared flags"
    yield "Every command takes `--config FILE`, a YAML file of flags, which those on the command line override."
    for owner in shared:
        yield f'<h3 id="{owner.__name__.lower()}">{_section(owner)}</h3>'
        yield _flag_table(owner)


def _section(settings: type) -> str:
    return (settings.__doc__ or "").splitlines()[0]


def _own_flags(settings: type) -> list[dataclasses.Field]:
    fields = dataclasses.fields(settings) if dataclasses.is_dataclass(settings) else ()
    return [field for field in fields if "help" in field.metadata and field.name in inspect.get_annotations(settings)]


def _flag_table(settings: type) -> str:
    hints, rows = typing.get_type_hints(settings), []
    for field in _own_flags(settings):
        meaning = field.metadata["help"].replace("the list below", "[the list](methods.md)")
        if choices := _choices(hints[field.name]):
            meaning += f". Choices: {_codes(choices)}"
        if field.default not in (None, "", dataclasses.MISSING) and field.default is not False:
            meaning += f" (default: `{field.default}`)"
        rows.append([f"`{field.name}`" if field.metadata["positional"] else f"`--{field.name}`", meaning])
    return _table(["flag", "meaning"], rows)


def _choices(annotation: Any) -> Sequence[str]:
    annotation = without_none(annotation)
    if typing.get_origin(annotation) is list:
        return _choices(typing.get_args(annotation)[0])
    return typing.get_args(annotation) if typing.get_origin(annotation) is typing.Literal else ()


def methods() -> Iterator[str]:
    rows = [[f"[`{one.name}`](#{one.name})", one.summary, one.needs, one.paper] for one in METHODS.values()]
    yield _table(["`--loss`", "method", "needs", "source"], rows)
    for family in FAMILIES:
        yield f"## {FAMILY_TITLES[family.__name__.rpartition('.')[2]]}"
        yield _prose(family.__doc__)
        for method in DECLARED[family.__name__]:
            yield from _method(method)


def _method(method: Method) -> Iterator[str]:
    yield f"### `{method.name}`"
    yield f"{_sentence(method.summary)} Its classes are `{method.trainer_name}` and `{method.config.__name__}`."
    # A dataclass without a docstring is given its signature as one.
    if not (method.config.__doc__ or "").startswith(f"{method.config.__name__}("):
        yield _prose(method.config.__doc__)
    rows = []
    for name, field in method.hyperparameters.items():
        choices = f". Choices: {_codes(field.metadata['choices'])}" if field.metadata["choices"] else ""
        searched = "; ".join(map(_value, field.metadata["search"]))
        rows.append([f"`{name}`", _value(field.default), field.metadata["help"] + choices, searched])
    if rows:
        yield _table(["`--hp`", "default", "meaning", "a sweep tries"], rows)
    presets = {f"for {REGIMES[regime]}": values for regime, values in method.presets.items() if values}
    presets |= {"for a pretrained model": method.when_pretrained} if method.when_pretrained else {}
    yield "\n".join(f"- Preset {case}: {_settings(values)}" for case, values in presets.items())


def _value(value: Any) -> str:
    return f"{value.common:g}/{value.rare:g}" if isinstance(value, ByFrequency) else str(value).lower()


def _settings(values: Mapping[str, Any]) -> str:
    return _codes(f"{name}={_value(value)}" for name, value in values.items())


def api() -> Iterator[str]:
    """Each public name, where the package's stub says that it is defined."""
    stub = ast.parse((ROOT / "hf_margctrl/__init__.pyi").read_text(encoding="utf-8"))
    imports = [node for node in stub.body if isinstance(node, ast.ImportFrom)]
    paths = {alias.name: f"{node.module}.{alias.name}" for node in imports for alias in node.names}
    trainers = [method.trainer_name for method in METHODS.values()]
    elsewhere = {*trainers, *(method.config.__name__ for method in METHODS.values())}
    stored = {record.__name__ for record in _records()} & paths.keys()
    rest = [name for name in hf_margctrl.__all__ if name in paths.keys() - elsewhere - stored]
    yield "## Functions"
    yield from (f"::: {paths[name]}" for name in rest if name.islower())
    yield "## Classes"
    links = ", ".join(f"[`{name}`](results-json.md#{name.lower()})" for name in sorted(stored))
    yield f"{links} and the other records are described with `results.json`."
    yield from (
        f"::: {paths[name]}\n    options: {{show_if_no_docstring: true}}" for name in rest if not name.islower()
    )
    yield "## Trainers"
    yield "Each extends `GroupTrainer`. Their configs are described with [the methods](methods.md)."
    yield "::: hf_margctrl.trainers.methods.two_models.TwoModelTrainer\n    options: {members: false}"
    members = {"AutoTrainer": "[verdict]", "GroupTrainer": "[compute_loss, example_losses]"}
    for name in trainers:
        yield f"::: {paths[name]}\n    options: {{members: {members.get(name, 'false')}}}"


def _records() -> list[type[Record]]:
    """The whole file first, and then its parts."""
    found = [one for module in (records, rates) for one in vars(module).values() if inspect.isclass(one)]
    return list(dict.fromkeys([records.Results, *(one for one in found if Record in one.__mro__[1:])]))


def record_keys() -> Iterator[str]:
    yield "Accuracies are shares from 0 to 1, and intervals are at 95%."
    for record in _records():
        yield f"## {record.__name__}"
        yield _prose(record.__doc__)
        if (parent := record.__mro__[1]) is not Record:
            yield f"It has the keys of [{parent.__name__}](#{parent.__name__.lower()}), and these:"
        source = inspect.getsource(record)
        (definition,) = ast.parse(source).body
        keys = [node for node in ast.iter_child_nodes(definition) if isinstance(node, ast.AnnAssign)]
        lines = [line[4:] for key in keys for line in source.splitlines()[key.lineno - 1 : key.end_lineno]]
        yield "\n".join(["```python", *lines, "```"])


def benchmarks() -> Iterator[str]:
    rows = [[f"`{name}`", one.kind, f"`{one.default_model}`"] for name, one in BENCHMARKS.items()]
    yield _table(["`--dataset`", "input", "default model"], rows)
    for name in BENCHMARKS:
        card = (ROOT / f"cards/datasets/{name}.md").read_text(encoding="utf-8")
        yield re.sub(r"(?m)^(#+ )", r"#\1", card.split("---\n", 2)[2])


def recipes() -> Iterator[str]:
    """Every script that can be run."""
    for path in sorted(ROOT.glob("recipes/**/*.py")):
        source = path.read_text(encoding="utf-8")
        if "__main__" in source:
            yield f"## `{path.relative_to(ROOT / 'recipes').as_posix()}`"
            docstring = ast.get_docstring(ast.parse(source), clean=False) or ""
            yield _escaped(re.sub(r"(?m)(?:^|(?<=[?:]) )(?=python recipes/)", "\n\n    ", docstring))


def _prose(docstring: str | None) -> str:
    return _escaped(inspect.cleandoc(docstring or ""))


def _escaped(text: str) -> str:
    """With the brackets of formulas and placeholders kept as they are, outside code."""
    parts = re.split(r"(?m)(`[^`]*`|^    .*$)", text)
    parts[::2] = [html.escape(part, quote=False).replace("[", r"\[") for part in parts[::2]]
    return "".join(parts)


def _sentence(summary: str) -> str:
    return f"{summary[0].upper()}{summary[1:]}."


def _codes(values: Iterable[str]) -> str:
    return ", ".join(f"`{value}`" for value in values)


def _table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [heading, ["---"] * len(heading), *rows]
    table = "\n".join(f"|{'|'.join(cell.replace('|', '&#124;') for cell in line)}|" for line in lines)
    return f'<div class="flags" markdown>\n\n{table}\n\n</div>'


GENERATORS = {
    "commands": commands,
    "methods": methods,
    "api": api,
    "records": record_keys,
    "benchmarks": benchmarks,
    "recipes": recipes,
}
