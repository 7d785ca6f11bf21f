"""Starting from a classifier that exists, and giving it rows."""

import pytest
import torch

from hf_margctrl import load_model
from hf_margctrl.data.loading import load_inputs
from hf_margctrl.data.modalities import MODALITIES
from hf_margctrl.data.rows import rows_from, rows_of
from hf_margctrl.models.building import GivenClassifier
from hf_margctrl.models.classifiers.networks import Network
from hf_margctrl.models.networks import NETWORKS
from hf_margctrl.models.vector import VectorClassifier, VectorConfig
from tests import tiny


def test_a_given_classifier_is_copied_with_its_head_and_never_changed():
    model, tokenizer = tiny.text_model().requires_grad_(False), tiny.tokenizer()
    model.config.id2label = {0: "bad", 1: "good"}
    given = Network.load(model, tokenizer)
    blueprint = GivenClassifier(given.name, given.model.config, given.processor, model=given.model)
    built, fresh = blueprint.build()
    torch.testing.assert_close(built.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert (fresh, built.config.id2label, blueprint.pretrained) == (["classifier"], {0: "bad", 1: "good"}, True)
    assert all(weight.requires_grad for weight in built.parameters())
    assert not any(weight.requires_grad for weight in model.parameters())
    MODALITIES["text"].adapt_processor(blueprint.processor, 3)
    assert blueprint.processor.model_max_length == 3 < tokenizer.model_max_length


def test_only_a_hub_id_is_recorded_as_one(tmp_path, hub):
    (model := VectorClassifier(VectorConfig())).save_pretrained(tmp_path)
    hub.add("someone/reviews", tmp_path)
    given = ["someone/reviews", model, str(tmp_path), load_model("someone/reviews")]
    assert [Network.load(one).hub_id for one in given] == ["someone/reviews", None, None, None]


@pytest.mark.parametrize("name", ["linear", "mlp", "convnet", "convnet-1x1", "convnet-small"])
def test_a_small_network_is_known_by_its_shape(name):
    network = NETWORKS[name]
    model = network.model_class(network.model_class.config_class(**network.shape))
    blueprint = GivenClassifier("mine", model.config, None, model=model)
    assert blueprint.network is network and not blueprint.pretrained


def test_edited_rows_give_the_batches_of_a_task():
    task, tokenizer = load_inputs([("good film", "bad"), ("it was a very bad book", "good")], "text"), tiny.tokenizer()
    edited = rows_from(task.modality, task.original("all").to_pylist(), tokenizer, 6)
    torch.testing.assert_close(edited.batch([1, 0]), rows_of(task, "all", tokenizer, max_length=6).batch([1, 0]))
