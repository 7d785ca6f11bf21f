"""The manual's examples, run on tiny stand-ins for the data and models that they name."""

import re
import runpy
import shutil
import textwrap
from dataclasses import fields
from pathlib import Path

import pytest
from transformers import TrainingArguments

import hf_margctrl
from hf_margctrl.cli import COMMANDS, parse_settings
from hf_margctrl.methods import METHODS
from tests.hub_stand_in import USER
from tests.manual import shell
from tests.manual.stand_ins import ScriptVariables, provide
from tests.processes import python

ROOT = Path(__file__).parents[1]
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
CARDS = sorted(ROOT.glob("cards/**/*.md"))
# Its Python goes into the package's own files, which a test below does.
CONTRIBUTING = ROOT / "CONTRIBUTING.md"
PAGES = [*MANUAL, CONTRIBUTING, *CARDS]
MOST_WORDS = 14_000


def relative(page):
    return page.relative_to(ROOT).as_posix()


def fenced(page):
    """The language and the code of each block, in order."""
    text = Path(ROOT, page).read_text(encoding="utf-8").replace("you/", f"{USER}/")
    found = re.findall(r"^ *```(\w*(?: title=\S+)?)\n(.*?)^ *```", text, re.DOTALL | re.MULTILINE)
    return [(language, textwrap.dedent(code)) for language, code in found]


def blocks(page, language):
    return [code for other, code in fenced(page) if other == language]


@pytest.mark.parametrize("page", [page for page in (*MANUAL, CONTRIBUTING) if fenced(page)], ids=relative)
def test_a_pages_commands_and_code_run(page, tmp_path, monkeypatch, hub, logged_in):
    monkeypatch.chdir(tmp_path)
    provide("".join(code for _, code in fenced(page)), hub)
    python_variables = ScriptVariables(reads_text="tokenizer" in "".join(blocks(page, "python")))
    shell_variables, last_yaml = {}, ""
    for language, code in fenced(page):
        assert language not in ("sh", "shell", "console", "py"), "Call it bash or python, so that it is run."
        if language == "yaml":
            last_yaml = code
        elif " title=" in language:
            Path(language.split('"')[1]).write_text(code, encoding="utf-8")
        elif language == "python" and page != CONTRIBUTING:
            exec(compile(code, page.name, "exec"), python_variables)
        elif language == "bash":
            for words in shell.commands_in(code, shell_variables):
                shell.run(words, last_yaml)


@pytest.mark.parametrize(
    "command",
    [
        "hf-margctrl train --los sd",
        "accelerate launch --config_file recipes/absent.yaml recipes/train.py",
        "hf-margctrl sweep --config recipes/configs/frozen_waterbirds.yaml --trails 3",
        "python recipes/absent.py",
        "python recipes/benchmark_speed.py --absent",
        "pip install -e .[absent]",
        "make docs",
    ],
)
def test_a_wrong_command_would_be_noticed(command):
    with pytest.raises((AssertionError, ValueError, FileNotFoundError)):
        shell.run(command.split(), "")


def test_recipes_that_the_prose_names_exist_and_take_their_flags():
    text = " ".join(page.read_text(encoding="utf-8") for page in MANUAL)
    for script, flags in re.findall(r"`(?:python )?(recipes/[\w/]+\.py)([^`]*)`", text):
        shell.check_recipe(ROOT / script, flags.split())


def test_the_cards_commands_have_valid_flags():
    found = [words for page in CARDS for code in blocks(page, "bash") for words in shell.commands_in(code, {})]
    assert found
    for name, *flags in filter(None, map(shell.product_arguments, found)):
        parse_settings(name, flags)


def test_the_contributing_page_is_enough_to_add_a_loss(tmp_path):
    package = Path(shutil.copytree(ROOT / "hf_margctrl", tmp_path / "hf_margctrl"))
    for folder, block in zip(("losses", "methods", "trainers/methods"), blocks(CONTRIBUTING, "python"), strict=True):
        with (package / folder / "margin.py").open("a") as file:
            file.write(f"\n\n{block}")
    script = """
from hf_margctrl import AbsolutePullConfig, AbsolutePullTrainer
from hf_margctrl.cli import main
common = ["--loss", "absolute-pull", "--max_steps", "5"]
assert main(["train", *common, "--hp", "penalty=0.25", "--output_dir", "run"]) == 0
assert main(["sweep", *common, "--trials", "2", "--seeds", "0", "--output_dir", "sweep"]) == 0
"""
    python("-c", script, cwd=tmp_path)
    card = (tmp_path / "run/README.md").read_text(encoding="utf-8")
    assert "Absolute pull" in card and "0.25" in card
    assert '"penalty"' in (tmp_path / "sweep/results.json").read_text(encoding="utf-8")


def test_the_manual_stays_short():
    text = " ".join(page.read_text(encoding="utf-8") for page in MANUAL)
    # As `wc -w` counts, and again with each cell of a table apart.
    assert max(len(text.split()), len(text.replace("|", " ").split())) <= MOST_WORDS


def test_the_reference_has_every_flag_method_and_public_name():
    pytest.importorskip("mkdocs", reason="needs the docs extra")
    hooks = runpy.run_path(str(ROOT / "docs/hooks.py"))
    pages = {path.stem: hooks["on_page_markdown"](path.read_text("utf-8")) for path in ROOT.glob("docs/reference/*.md")}
    for name in COMMANDS:
        assert {flag for flag in shell.flags_of(name) if f"`--{flag}" not in pages["commands"]} == set()
    for method in METHODS.values():
        assert all(f"`{name}`" in pages["methods"] for name in (method.name, *method.hyperparameters))
    assert [name for name in hf_margctrl.__all__ if name not in "".join(pages.values())] == []


def test_flags_that_the_prose_names_exist():
    known = set().union(*map(shell.flags_of, COMMANDS), (field.name for field in fields(TrainingArguments)))
    text = " ".join(page.read_text(encoding="utf-8") for page in MANUAL)
    recipes = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("recipes/**/*.py"))
    named = {flag for span in re.findall(r"`(--[^`]+)`", text) for flag in re.findall(r"--(\w+)", span)}
    assert {flag for flag in named - known if f'"--{flag}"' not in recipes} == set()


@pytest.mark.parametrize("page", [page for page in PAGES if not page.is_symlink()], ids=relative)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
