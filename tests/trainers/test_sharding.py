"""FSDP 2 and streams on two CPU processes, and what is refused. This file is also the script that they run."""

import contextlib
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from accelerate import Accelerator, DistributedType, PartialState
from accelerate.state import AcceleratorState
from transformers import Trainer

from hf_margctrl import load_model
from hf_margctrl.api.run.arguments import given_arguments
from hf_margctrl.cli import main
from hf_margctrl.errors import InputError, TrainingDiverged
from hf_margctrl.trainers.support.checkpoints import is_whole
from tests import tiny
from tests.cases.test_trainers import TRAIN, VALIDATION, Stream, scores
from tests.processes import ranks
from tests.trainers.baselines import StopAt, build

# One of each kind: a plain loop with a state of its own, a first stage with features, and a second network.
CONFIGS = {"group-dro": {"step_size": 0.5}, "cnc": {"set_size": 2}, "rebias": {}}
REVIEWS = tiny.reviews(48)
TOKENS = tiny.tokenizer()([row["text"] for row in REVIEWS], padding=True, return_tensors="pt")


def text_trainer(name, folder, n_processes, **options):
    data = [
        {key: TOKENS[key][index] for key in ("input_ids", "attention_mask")} | row | {"label": index % 2}
        for index, row in enumerate(REVIEWS)
    ]
    arguments = {"per_device_train_batch_size": 16 // n_processes, "max_steps": 3, "max_grad_norm": 1.0}
    arguments |= {"save_strategy": "steps", "save_steps": 2, "train_sampling_strategy": "sequential"}
    return build(
        name,
        folder,
        config=CONFIGS[name],
        arguments=arguments | {"fsdp": n_processes > 1},
        model=tiny.text_model(),
        train_dataset=data,
        eval_dataset=data[:22],
        group_columns="topic",
        optimizer_cls_and_kwargs=(torch.optim.SGD, {"lr": 0.05, "momentum": 0.5}),
        **options,
    )


def shard_on_the_cpu():
    """torch can, but Accelerate turns FSDP on only for accelerators."""
    stock = AcceleratorState.__init__

    def with_fsdp(state, *args, fsdp_plugin=None, **kwargs):
        stock(state, *args, fsdp_plugin=fsdp_plugin, **kwargs)
        if fsdp_plugin:
            state.distributed_type = PartialState().distributed_type = DistributedType.FSDP
            state.fsdp_plugin = fsdp_plugin

    AcceleratorState.__init__ = with_fsdp


def share_out_streams(folder):
    trainer = build("sd", folder, train_dataset=Stream(TRAIN), eval_dataset=Stream(VALIDATION), group_columns="place")
    trainer.train()
    assert scores(trainer.evaluate()) == scores(trainer.evaluate(VALIDATION))
    with pytest.raises(InputError, match="each process other rows"):
        trainer.evaluate(Stream(VALIDATION.shard(2, trainer.args.process_index, contiguous=False)))


def run_sharded(folder):
    shard_on_the_cpu()
    worst = {}
    for name in CONFIGS:
        for stop_at in [2, None] if name == "group-dro" else [None]:
            trainer = text_trainer(name, folder / name, 2, callbacks=[StopAt(stop_at)])
            with contextlib.suppress(KeyboardInterrupt):
                trainer.train(resume_from_checkpoint=True)
            trainer.accelerator.wait_for_everyone()
        worst[name] = trainer.evaluate()["eval_worst_group_accuracy"]
        trainer.save_model(str(folder / name / "saved"))
    shard = trainer.model.state_dict()["classifier.weight"].to_local()
    assert shard.shape == (1, 16)
    if trainer.args.process_index == 1:
        shard[0, 0] = torch.nan
    with pytest.raises(TrainingDiverged, match="weights are not finite"):
        trainer.before_checkpoint()
    torch.save(worst, folder / f"{os.environ['RANK']}.pt")


def test_sharded_training_saves_the_model_of_one_process(tmp_path):
    alone = {}
    with ranks(2, __file__, tmp_path):
        for name in CONFIGS:
            trainer = text_trainer(name, tmp_path / "alone" / name, 1)
            trainer.train()
            alone[name] = trainer.model.state_dict(), trainer.evaluate()["eval_worst_group_accuracy"]
    for name, (weights, score) in alone.items():
        torch.testing.assert_close(load_model(str(tmp_path / name / "saved")).state_dict(), weights)
        assert [torch.load(tmp_path / f"{rank}.pt")[name] for rank in "01"] == [score, score]


def pretend(monkeypatch, sharder, **plugin):
    stock = Trainer.create_accelerator_and_postprocess

    def sharding(trainer):
        stock(trainer)
        trainer.is_deepspeed_enabled, trainer.is_fsdp_enabled = sharder == "DeepSpeed", sharder != "DeepSpeed"

    monkeypatch.setattr(Trainer, "create_accelerator_and_postprocess", sharding)
    monkeypatch.setattr(Accelerator, "is_fsdp2", sharder == "FSDP 2")
    options = SimpleNamespace(**{"cpu_ram_efficient_loading": False, "activation_checkpointing": False} | plugin)
    monkeypatch.setattr(AcceleratorState, "fsdp_plugin", options, raising=False)


@pytest.mark.parametrize(
    ("sharder", "name", "message"),
    [
        *((sharder, name, "head of its own") for sharder in ("FSDP 2", "DeepSpeed") for name in ("dfr", "afr", "auto")),
        ("FSDP 2", "hex", "head of its own"),
        ("FSDP 2", "learned-mixin", "pretrain_epochs=0"),
        ("FSDP 1", "lff", "FSDP 1 does not allow"),
        *(("DeepSpeed", name, "DeepSpeed does not allow") for name in ("jtt", "xrm", "rubi")),
    ],
)
def test_a_method_that_sharding_breaks_is_refused_when_it_is_made(tmp_path, monkeypatch, sharder, name, message):
    pretend(monkeypatch, sharder)
    with pytest.raises(InputError, match=message):
        build(name, tmp_path)


def test_what_needs_whole_weights_in_each_process_is_refused(tmp_path, monkeypatch):
    pretend(monkeypatch, "FSDP 2", cpu_ram_efficient_loading=True)
    with pytest.raises(InputError, match="cpu_ram_efficient_loading"):
        build("lff", tmp_path)
    with pytest.raises(InputError, match="load_best_model_at_end"):
        build("sd", tmp_path).keep_best_weights()


@pytest.mark.parametrize("command", ["train", "sweep"])
@pytest.mark.parametrize("name", ["FSDP", "DeepSpeed"])
@pytest.mark.parametrize("by", ["flag", "launcher"])
def test_the_commands_refuse_to_shard(tmp_path, monkeypatch, capsys, command, name, by):
    flags = {"FSDP": ["--fsdp"], "DeepSpeed": ["--deepspeed", "zero.json"]}[name] if by == "flag" else []
    if by == "launcher":
        monkeypatch.setenv(f"ACCELERATE_USE_{name.upper()}", "true")
    flags += ["--dataset", tiny.write_csv(tmp_path / "reviews.csv", REVIEWS), "--model", "bag-of-words"]
    assert main([command, "--loss", "sd", "--output_dir", str(tmp_path / "run"), *flags]) == 2
    assert f"{name} shards it" in capsys.readouterr().err
    assert not (tmp_path / "run" / "results.json").exists()


def test_cpu_processes_go_on_without_fsdp(monkeypatch, caplog):
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert given_arguments(["--fsdp", "--use_cpu"]) == {"use_cpu": True}
    assert "no effect on the CPU" in caplog.text


def test_a_checkpoint_with_a_cut_shard_is_not_whole(tmp_path):
    shard = tmp_path / "checkpoint-1" / "optimizer_0" / "__1_0.distcp"
    shard.parent.mkdir(parents=True)
    shard.write_bytes(b"moments")
    build("sd", tmp_path, arguments={"max_steps": 1, "save_strategy": "steps"}).train()
    assert is_whole(tmp_path / "checkpoint-1")
    shard.write_bytes(b"mom")
    assert not is_whole(tmp_path / "checkpoint-1")


if __name__ == "__main__":
    share_out_streams(Path(sys.argv[1], "streams"))
    run_sharded(Path(sys.argv[1]))
    torch.distributed.destroy_process_group()
