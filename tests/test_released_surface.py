"""What a release's manual showed is still offered. `released_surface.json` lists that, and nothing internal."""

import dataclasses
import inspect
import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from transformers import Trainer

import hf_margctrl
from hf_margctrl.cli import main, parse_settings
from tests import tiny

RELEASED = json.loads(Path(__file__).with_name("released_surface.json").read_text(encoding="utf-8"))
STORED = Path(__file__).parent / "formats/v1"
INHERITED = ["train", "evaluate", "predict", "save_model", "push_to_hub", "create_model_card", "hyperparameter_search"]
WORDS = "--dataset reviews.csv --model bag-of-words --max_steps 4"
# In order: the later ones read the folders of the earlier.
RUNS = {
    "train": f"train {WORDS} --loss sd --group_columns topic",
    "plain": f"train {WORDS}",
    "auto": "train --dataset_config n=200,d=4,rho=0.8 --loss auto --budget 2 --max_steps 20",
    "audit": "audit --predictions scored.csv --group_columns topic --discover",
    "audit of a model": "audit --dataset reviews.csv --model train --group_columns topic",
    "compare": "compare train train",
}


def as_json(value):
    return json.loads(json.dumps(value))


def parameters_of(function):
    """Each named parameter in order, with its default."""
    return {
        name: "required" if parameter.default is parameter.empty else repr(parameter.default)
        for name, parameter in inspect.signature(function).parameters.items()
        if name != "self" and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }


def own_arguments(trainer_class):
    """Constructors hand their other arguments on, so those of every class below `Trainer` count."""
    below = trainer_class.__mro__[: trainer_class.__mro__.index(Trainer)]
    found = [parameters_of(owner.__init__) for owner in reversed(below) if "__init__" in vars(owner)]
    inherited = parameters_of(Trainer.__init__)
    return {name: default for own in found for name, default in own.items() if name not in inherited}


def assert_takes(function, released, *instance):
    """The released parameters come first with their defaults, and no new one is required."""
    assert list(parameters_of(function).items())[: len(released)] == list(released.items()), function
    signature = inspect.signature(function)
    signature.bind_partial(*instance, *list(released)[:1])
    signature.bind(*instance, **released)
    signature.bind(*instance, *(name for name, default in released.items() if default == "required"))


def keys_in(value, path=""):
    """Such as `splits.test.groups[].n`."""
    if isinstance(value, list):
        return {key for item in value for key in keys_in(item, f"{path}[]")}
    if isinstance(value, dict):
        paths = {f"{path}.{name}".lstrip("."): item for name, item in value.items()}
        return {*paths, *(key for own, item in paths.items() for key in keys_in(item, own))}
    return set()


def results_in(folder):
    return json.loads((folder / "results.json").read_text(encoding="utf-8"))


def held_out_rows(folder):
    rows = pq.read_table(folder / "predictions.parquet").to_pandas()
    return {split: " ".join(own.row_id) for split, own in rows.groupby("split")}


def make_runs(folder):
    rows = tiny.reviews(200)
    tiny.write_csv(folder / "reviews.csv", rows)
    by_topic = [row | {"prediction": "pos" if row["topic"] == "film" else "neg"} for row in rows]
    tiny.write_csv(folder / "scored.csv", by_topic)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for name, command in RUNS.items():
            assert main([*command.split(), "--output_dir", name]) == 0
    return folder


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return make_runs(tmp_path_factory.mktemp("runs"))


@pytest.fixture
def stored(tmp_path, monkeypatch):
    for name in ("audit", "compare"):
        shutil.copytree(STORED / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_public_names():
    assert set(RELEASED["names"]) <= set(hf_margctrl.__all__)
    assert all(hasattr(hf_margctrl, name) for name in hf_margctrl.__all__)
    assert Path(hf_margctrl.WORST_GROUP_METRIC, "worst_group_accuracy.py").is_file()
    assert_takes(hf_margctrl.load_model, RELEASED["load_model"])


@pytest.mark.parametrize("name", RELEASED["trainers"])
def test_a_trainers_arguments_and_hooks(name):
    trainer_class, released = getattr(hf_margctrl, name), RELEASED["trainers"][name]
    assert issubclass(trainer_class, Trainer)
    assert (RELEASED["every_trainer"] | released["arguments"]).items() <= own_arguments(trainer_class).items()
    inspect.signature(trainer_class).bind(**parameters_of(Trainer.__init__), **released["arguments"])
    for method, parameters in released["methods"].items():
        assert_takes(getattr(trainer_class, method), parameters, "self")
    for method in INHERITED:
        inspect.signature(getattr(trainer_class, method)).bind("self", **parameters_of(getattr(Trainer, method)))


def test_the_attributes_that_the_manual_names(tmp_path):
    data = {"train_dataset": tiny.vector_dataset(), "eval_dataset": tiny.vector_dataset(agreement=0.5, seed=1)}
    trainer = hf_margctrl.SDTrainer(tiny.vector_model(), tiny.arguments(tmp_path), group_columns=["place"], **data)
    trainer.train()
    assert set(RELEASED["metrics"]) <= set(trainer.evaluate())
    assert set(RELEASED["group_table"]) <= keys_in(trainer.group_tables["eval"])


@pytest.mark.parametrize("name", RELEASED["configs"])
def test_a_configs_fields_and_defaults(name):
    config_class, released = getattr(hf_margctrl, name), RELEASED["configs"][name]
    assert released.items() <= as_json(dataclasses.asdict(config_class())).items()
    config_class(**released)


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_a_commands_flags(command):
    """A setting has its value in the shortest command line, and in lines that give it each choice or arity."""
    released = RELEASED["commands"][command]
    for name, values in released.items():
        for line, value in values.items():
            assert as_json(getattr(parse_settings(command, line.split()), name)) == value, f"{name} in `{line}`"


@pytest.mark.parametrize("run", RUNS)
def test_the_keys_of_results(runs, run):
    assert set(RELEASED["results"][run]) - keys_in(results_in(runs / run)) == set()


@pytest.mark.parametrize("run", ["plain", "train"], ids=["without groups", "with groups"])
def test_a_made_split_holds_the_same_rows(runs, run):
    assert held_out_rows(runs / run) == RELEASED["held_out_rows"][run]


def test_a_stored_audit_is_scored_again_and_gated(stored):
    assert main(["audit", "--predictions", "audit", "--output_dir", "again"]) == 0
    before, after = (results_in(stored / name)["splits"]["all"] for name in ("audit", "again"))
    assert all(after[key] == before[key] for key in ("fingerprint", "accuracy", "worst_group_accuracy"))
    assert main(["audit", "--predictions", "audit", "--fail_under", "0.9"]) == 3


def test_a_stored_comparison_is_known_as_one_and_made_again(stored, capsys):
    before = results_in(stored / "compare")["runs"][1]["difference"]
    assert main(["compare", "audit", "compare"]) == 2
    assert "keeps no predictions" in capsys.readouterr().err
    assert main(["compare", "audit", "audit", "--output_dir", "compare"]) == 0
    assert before.items() <= results_in(stored / "compare")["runs"][1]["difference"].items()
