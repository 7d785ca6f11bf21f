"""The networks of the ReBias paper, and what each biased one is blind to."""

import copy

import pytest
import torch

from hf_margctrl import load_model
from hf_margctrl.data.task import Task
from hf_margctrl.models.biased import build_biased_model
from hf_margctrl.models.convnet import ConvNetClassifier, ConvNetConfig
from hf_margctrl.models.cooccurrence import GreyLevelCooccurrence
from hf_margctrl.models.networks import NETWORKS
from tests import tiny


def network(name, n_classes=3):
    torch.manual_seed(0)
    task = Task(splits=None, kind="image", label_names=[f"c{index}" for index in range(n_classes)], name="any")
    return NETWORKS[name].model_class(NETWORKS[name].make_config(task))


def inputs_for(name):
    kind = NETWORKS[name].kind
    shapes = {"image": (2, 3, 16, 16), "video": (2, 1, 3, 4, 16, 16)}
    return torch.randn(shapes[kind]) if kind in shapes else torch.randint(20, (2, 5))


@pytest.mark.parametrize("name", [name for name, entry in NETWORKS.items() if entry.kind != "vector"])
def test_a_saved_network_loads_with_its_statistics_and_class_names(name, tmp_path):
    model, inputs = network(name), inputs_for(name)
    model(inputs)
    model.save_pretrained(tmp_path)
    loaded = load_model(tmp_path)
    torch.testing.assert_close(loaded(inputs).logits, model.eval()(inputs).logits)
    assert loaded.config.id2label == {0: "c0", 1: "c1", 2: "c2"}


def test_the_networks_have_their_published_sizes():
    def size(model):
        return sum(weight.numel() for weight in model.parameters())

    assert size(network("resnet18-scratch", 1000)) == 11_689_512
    assert size(network("convnet", 10)) == 49 * (3 * 16 + 16 * 32 + 32 * 64 + 64 * 128) + 2 * 240 + 1290


@pytest.mark.parametrize(
    ("name", "shape", "axis"), [("convnet-small", (2, 3, 8, 8), 3), ("resnet3d-small", (2, 1, 3, 6, 16, 16), 3)]
)
def test_the_usual_biased_model_is_blind_to_the_order_that_its_main_model_sees(name, shape, axis):
    main, inputs = network(name).eval(), torch.randn(shape)
    biased, shuffled = build_biased_model("auto", main).eval(), inputs.index_select(axis, torch.randperm(shape[axis]))
    torch.testing.assert_close(biased(inputs).logits, biased(shuffled).logits)
    assert not torch.allclose(main(inputs).logits, main(shuffled).logits, atol=1e-5)
    assert biased.config.channels == main.config.channels


def test_bagnet_sees_five_by_five_pixels():
    image = torch.randn(1, 3, 40, 40, requires_grad=True)
    network("bagnet18").eval().body(image)[0, :, 2, 2].sum().backward()
    seen = image.grad.abs().sum(dim=(0, 1)) > 0
    assert (seen.any(dim=0).sum(), seen.any(dim=1).sum()) == (5, 5)


def test_the_bag_of_words_ignores_order_and_padding():
    bag, tokenizer = build_biased_model("auto", tiny.text_model()), tiny.tokenizer()
    alone = bag(**tokenizer(["good film"], return_tensors="pt")).logits
    padded = bag(**tokenizer(["film good", "it was a very bad book"], padding=True, return_tensors="pt")).logits
    torch.testing.assert_close(alone[0], padded[0])


def test_cooccurrence_counts_the_pixels_above_both_thresholds():
    texture = GreyLevelCooccurrence(levels=4, n_features=2)
    texture.difference_thresholds.data = torch.tensor([[-4.0], [0.0], [1.0], [1.5]])
    texture.level_thresholds.data = torch.tensor([[-1.0], [0.0], [1.0], [2.0]])
    # Pixels at levels 0, 1 and 3, whose right neighbours are 1, 2 and -1 levels lighter.
    matrix = texture.matrix(torch.tensor([0.0, 1, 3, 2]).view(1, 1, 1, 4) / 3)
    assert matrix[0].tolist() == [[3, 2, 1, 1], [2, 1, 0, 0], [1, 1, 0, 0], [0.5, 0.5, 0, 0]]


@pytest.mark.parametrize(("kernel_size", "height", "width"), [(5, 14, 14), (7, 28, 28), (5, 9, 12), (7, 12, 9)])
def test_the_fourier_path_gives_the_values_and_gradients_of_plain_convolutions(kernel_size, height, width):
    torch.manual_seed(0)
    model = ConvNetClassifier(ConvNetConfig(kernel_size=kernel_size, channels=(4, 6)))
    plain = copy.deepcopy(model)
    pixels, direction = torch.randn(32, 3, height, width), torch.randn(32, 6)
    assert model._gains_from_fourier(pixels)
    features, expected = model.features(pixels), plain.body(pixels).mean(dim=(2, 3))
    (features * direction).sum().backward()
    (expected * direction).sum().backward()
    torch.testing.assert_close(features, expected)
    torch.testing.assert_close(model.state_dict(), plain.state_dict())
    for ours, theirs in zip(model.body.parameters(), plain.body.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad, atol=2e-3, rtol=1e-3)
