"""Runs the manual's bash in this process, with training cut short.

Two kinds of command are only checked: those that set the machine up or check the project (`SET_UP`), and those that
reproduce a measurement, which name a script or a `--config` under recipes/. Any other unknown command fails the test.
"""

import contextlib
import dataclasses
import functools
import io
import re
import shlex
import subprocess
import tomllib
from itertools import pairwise
from pathlib import Path
from string import Template

from accelerate.commands.launch import launch_command_parser
from transformers import TrainingArguments

from hf_margctrl.cli import COMMANDS, main, parse_settings
from tests.manual.stand_ins import BENCHMARK_FOLDERS, COMPARED_RUNS, provide_compared_run

ROOT = Path(__file__).parents[2]
SET_UP = (
    "pip install",
    "python -m pytest",
    "hf auth login",
    "git clone",
    ".ci/run",
    "ruff ",
    "lint-imports",
    "mypy",
    "mkdocs ",
)
LOCAL_TOOLS = ("cat", "cp", "echo", "head", "ls", "mkdir")
ENTRY_POINTS = {f"recipes/{name}.py": name for name in COMMANDS}
THREE_STEPS = ["--max_steps", "3"]
SHORT = {"train": THREE_STEPS, "repair": THREE_STEPS, "sweep": [*THREE_STEPS, "--seeds", "0"]}


def commands_in(block, variables):
    """The words of each command. Assignments go into `variables`."""
    for line in block.replace("\\\n", " ").splitlines():
        for command in line.split(" && "):
            words = shlex.split(Template(command).safe_substitute(variables), comments=True)
            while words and re.match(r"\w+=|export$", words[0]):
                name, _, variables[name] = words.pop(0).partition("=")
            if words:
                yield words


def run(words, last_yaml):
    if " ".join(words).startswith(SET_UP):
        check_extras(words)
    elif arguments := product_arguments(words):
        run_product(arguments, last_yaml)
    elif script := next((word for word in words if re.fullmatch(r"recipes/.*\.py", word)), None):
        check_recipe(ROOT / script, words[words.index(script) + 1 :])
    else:
        assert words[0] in LOCAL_TOOLS, f"{__name__} does not know how to run {words}"
        subprocess.run(words, check=True)


def product_arguments(words):
    """What `hf-margctrl` would get from this command, if it stands for that."""
    if words[:2] == ["accelerate", "launch"]:
        launch = launch_command_parser().parse_args(words[2:])
        assert launch.config_file is None or (ROOT / launch.config_file).is_file()
        words = ["python", launch.training_script, *launch.training_script_args]
    if words[0] == "python" and words[1] in ENTRY_POINTS:
        assert (ROOT / words[1]).is_file()
        return [ENTRY_POINTS[words[1]], *words[2:]]
    return words[1:] if words[0] == "hf-margctrl" else None


def run_product(arguments, last_yaml):
    name, *flags = arguments
    values = dict(pairwise(flags))
    if (config := values.get("--config", "")).startswith("recipes/"):
        parse_settings(name, [str(ROOT / config) if word == config else word for word in flags])
        return
    if config:
        Path(config).write_text(last_yaml, encoding="utf-8")
    named = {re.sub(r"^found:|#.*", "", word) for word in flags}  # as in --shortcut found:runs/erm#1
    for folder in named & set(COMPARED_RUNS) - {values.get("--output_dir")}:
        if not Path(folder).exists():
            provide_compared_run(folder)
    if (benchmark := values.get("--dataset")) in BENCHMARK_FOLDERS:
        if not Path(f".{benchmark}").exists():
            BENCHMARK_FOLDERS[benchmark](Path(f".{benchmark}"))
        flags += ["--data_dir", f".{benchmark}"]
    if name == "sweep" and parse_settings(name, flags).search == "random":
        flags += ["--trials", "2"]
    if name in ("train", "repair") and "--budget" not in values and searches(name, values):
        flags += ["--budget", "2"]
    if "--image_size" in values:
        flags += ["--image_size", "16"]
    if "--storage" in values:
        flags += ["--storage", "sqlite:///study.db"]
    try:
        status = main([name, *flags, *SHORT.get(name, [])])
    except SystemExit as help_was_shown:
        status = help_was_shown.code
    # A model that has had three steps may well miss a bar.
    assert status == 0 or (status == 3 and {"--fail_under", "--gate"} & set(flags)), arguments


def searches(name, values):
    """Whether the command tries many candidates, which --budget can cut."""
    implied = "auto" if name == "repair" or "--shortcut" in values else "erm"
    return values.get("--loss", implied) == "auto" and "budget" in flags_of(name)


def check_extras(words):
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["optional-dependencies"]
    for named in re.findall(r"\[(.*?)\]", " ".join(words)):
        assert set(named.split(",")) <= set(extras), words


def check_recipe(script, flags):
    """Each flag is declared by the script or a module that it may import, or is one that it hands on to a command."""
    nearby = script.parent.rglob("*.py") if script.parent.name != "recipes" else []
    known = set(re.findall(r'"--([\w-]+)"', "".join(path.read_text(encoding="utf-8") for path in [script, *nearby])))
    known |= {field.name for field in dataclasses.fields(TrainingArguments)}
    for name in COMMANDS.keys() & {"train", "sweep", "repair", "predict"}:
        known |= flags_of(name)
    assert {flag[2:].partition("=")[0] for flag in flags if flag.startswith("--")} <= known, script


@functools.cache
def flags_of(name):
    """The flags that the command's help lists, without their dashes."""
    with contextlib.redirect_stdout(io.StringIO()) as shown, contextlib.suppress(SystemExit):
        main([name, "--help"])
    return set(re.findall(r"^  --(\w+)", shown.getvalue(), re.MULTILINE))
