"""The top blocks on cached activations, the head that fine-tuning starts from, and class-dependent margins."""

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from safetensors.torch import load_file

import hf_margctrl as mc
from hf_margctrl.errors import InputError
from hf_margctrl.losses import margin
from hf_margctrl.methods import METHODS
from hf_margctrl.models.activations import ActivationCache
from hf_margctrl.models.blocks import BLOCK_INPUTS, accept_block_inputs, find_cut, restore_forward
from tests import tiny

ROWS = pd.DataFrame(tiny.reviews(120))[["text", "label"]]
QUICK = {"max_steps": 4, "select": "last", "discover": False, "heat_maps": False}
SIZES = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 16}


def architecture(name):
    torch.manual_seed(0)
    if name in ("bert", "mpnet", "gpt2", "llama"):
        config = transformers.AutoConfig.for_model(name, vocab_size=20, pad_token_id=0, **SIZES)
        tokens = torch.randint(3, 20, (3, 6)) * (mask := (torch.arange(6) < torch.tensor([[6], [4], [2]])).long())
        return transformers.AutoModelForSequenceClassification.from_config(config), {
            "input_ids": tokens,
            "attention_mask": mask,
        }
    if name == "dinov2":
        config = transformers.Dinov2Config(image_size=160, patch_size=32, **SIZES)
    elif name == "resnet":
        config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 2])
    else:
        config = transformers.TimmWrapperConfig(architecture=name, num_labels=2)
    return transformers.AutoModelForImageClassification.from_config(config), {
        "pixel_values": torch.randn(3, 3, 160, 160)
    }


@pytest.mark.parametrize(
    ("name", "block"),
    [
        ("bert", "bert.encoder.layer.1"),
        ("mpnet", "mpnet.encoder.layer.1"),
        ("gpt2", "transformer.h.1"),
        ("llama", "model.layers.1"),
        ("dinov2", "dinov2.encoder.layer.1"),
        ("resnet", "resnet.encoder.stages.1.layers.0"),
        ("test_vit", "timm_model.blocks.4"),
        ("test_efficientnet", "timm_model.blocks.3.0"),
    ],
)
@torch.no_grad()
def test_the_top_blocks_give_the_models_logits_from_their_input_alone(name, block):
    model, batch = architecture(name)
    cut = find_cut(model, {key: value[:2] for key, value in batch.items()}, 2)
    assert cut.block == block
    entered = []
    handle = model.get_submodule(block).register_forward_pre_hook(lambda _, given: entered.append(given[0]))
    wanted = model(**batch).logits
    handle.remove()
    accept_block_inputs(model, cut)
    blank = {key: value.clamp(max=1) * (key != "pixel_values") for key, value in batch.items()}
    torch.testing.assert_close(model(**blank, **{BLOCK_INPUTS: entered[0]}).logits, wanted)
    torch.testing.assert_close(model(**batch).logits, wanted)
    restore_forward(model)
    assert not any("forward" in vars(module) for module in model.modules())


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bert")
    torch.manual_seed(0)
    quiet = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0, "initializer_range": 0.2}
    transformers.BertModel(transformers.BertConfig(vocab_size=20, **SIZES, **quiet)).save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    return folder


def changed(run, backbone, prefix=""):
    before, after = (load_file(f"{folder}/model.safetensors") for folder in (backbone, run.folder))
    return [name for name in before if not torch.equal(before[name].flatten()[:8], after[prefix + name].flatten()[:8])]


def test_only_the_top_blocks_train_and_the_cache_changes_nothing(bert, monkeypatch):
    flags = QUICK | {"model": bert, "train_layers": 2, "learning_rate": 0.1, "optim": "sgd", "fit_head": False}
    run = mc.train(ROWS, **flags)
    assert {name.split(".")[2] if "layer." in name else name[:6] for name in changed(run, bert, "bert.")} == {
        "1",
        "2",
        "pooler",
    }
    assert run.record["model"]["mode"] == "layers"
    stored = pd.read_parquet(run.folder / "predictions.parquet")
    answers = transformers.pipeline("text-classification", str(run.folder))(
        ROWS["text"][stored["row_id"].astype(int)].tolist()
    )
    assert [answer["label"] for answer in answers] == stored["prediction"].tolist()

    monkeypatch.setattr(ActivationCache, "_computed", None)  # neither of the next runs may compute any
    mc.train(ROWS, **flags | {"seed": 1})
    monkeypatch.setattr("hf_margctrl.models.activations.SHARE_OF_FREE_DISK", 0)
    monkeypatch.setattr("hf_margctrl.models.activations.LENGTH_STEP", 7)
    monkeypatch.setattr("hf_margctrl.models.activations.folder_for", lambda *_: bert / "absent")
    ours, theirs = (own.predict(ROWS)["probability_pos"] for own in (run, mc.train(ROWS, **flags)))
    np.testing.assert_allclose(ours, theirs, atol=0.01)


@pytest.mark.parametrize("flags", [{}, {"augment": True}, {"loss": "hex"}], ids=["cached", "augmented", "raw inputs"])
def test_frozen_batch_norms_keep_their_statistics(tmp_path, flags):
    backbone, photos = tiny.save_image_backbone(tmp_path / "resnet"), tiny.write_image_folder(tmp_path / "photos")
    run = mc.train(photos, model=backbone, train_layers=1, **QUICK, **flags)
    assert {name.removeprefix("timm_model.").split(".")[0] for name in changed(run, backbone)} == {"layer4", "fc"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"train_layers": 4}, "has 3 blocks"),
        ({"train_layers": 0}, "at least 1"),
        ({"train_layers": 1, "lora": True}, "Choose one"),
        ({"train_layers": 1, "model": "bag-of-words"}, "from scratch"),
    ],
)
def test_top_blocks_that_cannot_be_had_are_refused(bert, flags, message):
    with pytest.raises(InputError, match=message):
        mc.train(ROWS, **{"model": bert} | flags)


@pytest.mark.parametrize("mode", [{}, {"lora": True}, {"train_layers": 1}], ids=["full", "lora", "layers"])
def test_fine_tuning_starts_from_a_head_that_knows_the_task(tmp_path, mode):
    flags = (
        QUICK | mode | {"model": tiny.save_sentence_encoder(tmp_path / "encoder", "distilbert"), "learning_rate": 1e-9}
    )
    fitted, new = (mc.train(ROWS, fit_head=fits, **flags) for fits in (None, False))
    assert fitted.splits["test"].accuracy == 1 > 0.8 > new.splits["test"].accuracy
    assert (fitted.predict(ROWS)["prediction"] == ROWS["label"]).all()


def test_auto_and_repair_train_the_top_blocks(bert):
    rows = pd.DataFrame(tiny.reviews(300))[["text", "label"]]
    flags = {"train_layers": 1, "shortcuts": "words:film,book", "max_steps": 4, "discover": False}
    run = mc.train(rows, model=bert, **flags)
    for own in (run, mc.repair(run, rows, budget=1, **flags)):
        assert not any("layer.0" in name or "layer.1" in name for name in changed(own, bert, "bert."))
    names = [one["name"] for one in run.record["auto"]["candidates"]]
    assert names[1].startswith("The head alone") and "word removed" in names[-1]


@pytest.mark.parametrize("loss", ["sd", "sigma-damp", "sigma-stitch", "marg-log"])
def test_presets_control_every_class_alike_and_balance_a_rare_one(bert, loss):
    uneven = ROWS[(ROWS["label"] == "pos") | (ROWS.index % 4 == 0)]
    used, even = (
        mc.train(rows, model=bert, freeze_backbone=True, loss=loss, **QUICK).record for rows in (uneven, ROWS)
    )
    assert (used["settings"]["balance"], even["settings"]["balance"]) == ("class", "none")
    margins = torch.linspace(0, 10, 1001)
    losses = getattr(margin, METHODS[loss].loss_function.partition(":")[2])(margins, **used["hyperparameters"])
    assert used["hyperparameters"] == even["hyperparameters"] and margins[losses.argmin()] == pytest.approx(
        2.5, abs=0.2
    )


def test_any_hyperparameter_turns_the_preset_off(bert):
    used = mc.train(ROWS, model=bert, freeze_backbone=True, loss="sd", hp=["target_margin=2"], **QUICK).record
    assert used["hyperparameters"] == {"penalty": 0.1, "target_margin": 2}
