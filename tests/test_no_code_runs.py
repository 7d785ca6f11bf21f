"""Nothing that a command loads runs code. Each file here would leave a file called `ran` if it did."""

import json
import pickle
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from hf_margctrl.cli import main
from hf_margctrl.data.benchmarks.textures import texture_clusters
from hf_margctrl.errors import InputError
from tests import tiny
from tests.data.rebias_samples import save_texture_model
from tests.data.samples import image_bytes

DATA = ["--dataset", "reviews.csv"]
OWN_CODE = """
from pathlib import Path
from transformers import DistilBertConfig, DistilBertForSequenceClassification

Path("ran").touch()

class OwnConfig(DistilBertConfig):
    model_type = "own"

class OwnModel(DistilBertForSequenceClassification):
    config_class = OwnConfig
"""


class LeavesATrace:
    def __reduce__(self):
        return open, ("ran", "w")


@pytest.fixture(autouse=True)
def nothing_ran(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny.write_csv(Path("reviews.csv"), tiny.reviews())
    tiny.text_model().save_pretrained("model")
    tiny.tokenizer().save_pretrained("model")
    yield
    assert not (tmp_path / "ran").exists()


def refusal(capsys, *arguments):
    assert main(arguments) == 2
    return capsys.readouterr().err


def test_a_models_own_code_runs_only_by_its_flag(capsys):
    classes = {"AutoConfig": "own.OwnConfig", "AutoModelForSequenceClassification": "own.OwnModel"}
    config = json.loads(Path("model/config.json").read_text()) | {"model_type": "own", "auto_map": classes}
    Path("model/config.json").write_text(json.dumps(config))
    Path("model/own.py").write_text(OWN_CODE)
    for command in ("train", "sweep", "audit"):
        assert "--trust_remote_code" in refusal(capsys, command, *DATA, "--model", "model")
    assert not Path("ran").exists()
    assert main(["audit", *DATA, "--model", "model", "--trust_remote_code", "--label_names", "neg", "pos"]) == 0
    Path("ran").unlink()


@pytest.mark.parametrize("command", ["train", "sweep", "audit"])
def test_pickled_weights(capsys, command):
    Path("model/model.safetensors").unlink()
    torch.save(LeavesATrace(), "model/pytorch_model.bin")
    assert "pickles are not loaded" in refusal(capsys, command, *DATA, "--model", "model")


def test_a_pickled_adapter(capsys):
    Path("adapter").mkdir()
    Path("adapter/adapter_config.json").write_text('{"peft_type": "LORA", "base_model_name_or_path": "model"}')
    torch.save(LeavesATrace(), "adapter/adapter_model.bin")
    assert "pickles are not loaded" in refusal(capsys, "audit", *DATA, "--model", "adapter")


def test_a_pickled_texture_model():
    weights = Path(save_texture_model(Path("textures")), "model.safetensors")
    torch.save(load_file(weights), weights.with_name("pytorch_model.bin"))
    weights.unlink()
    with pytest.raises(InputError, match="safetensors"):
        texture_clusters([image_bytes()], "textures", seed=0)


@pytest.mark.parametrize(
    ("dataset", "cause"), [("train.pkl", "not read"), (".", "no table"), ("pandas", "file format")]
)
def test_a_pickled_table_even_when_the_hub_is_down(capsys, hub, dataset, cause):
    hub.fail(500)
    Path("reviews.csv").unlink()
    Path("train.pkl").write_bytes(pickle.dumps(LeavesATrace()))
    assert cause in refusal(capsys, "train", "--dataset", dataset)


def test_python_tags_in_a_config_file(capsys):
    Path("run.yaml").write_text("loss: !!python/object/apply:builtins.open [ran, w]\n")
    refusal(capsys, "train", "--config", "run.yaml")
