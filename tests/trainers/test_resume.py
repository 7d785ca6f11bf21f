import pytest
import torch
from transformers import Dinov2Config, Dinov2ForImageClassification

from hf_margctrl import SDTrainer
from hf_margctrl.errors import InputError
from hf_margctrl.trainers.support.checkpoints import last_whole_checkpoint
from tests import tiny
from tests.trainers.baselines import StopAt


def run(folder, stop_at=None, resume=False, balance="none"):
    """A vision transformer with dropout, which transformers saves under other names than its own."""
    torch.manual_seed(0)
    config = Dinov2Config(
        hidden_size=8, num_hidden_layers=1, num_attention_heads=2, image_size=4, patch_size=2, hidden_dropout_prob=0.2
    )
    data = [{"pixel_values": torch.randn(3, 4, 4), "label": int(row % 3 == 0)} for row in range(30)]
    arguments = tiny.arguments(
        folder,
        optim="adamw_torch",
        learning_rate=0.01,
        num_train_epochs=3,
        save_strategy="steps",
        save_steps=2,
        eval_strategy="epoch",
    )
    trainer = SDTrainer(
        model=Dinov2ForImageClassification(config),
        args=arguments,
        train_dataset=data,
        eval_dataset=data,
        balance=balance,
        callbacks=[StopAt(stop_at)],
    )
    trainer.train(resume_from_checkpoint=resume)
    return trainer


@pytest.fixture(scope="module", params=["none", "class"])
def unbroken(request, tmp_path_factory):
    return run(tmp_path_factory.mktemp("unbroken"), balance=request.param)


@pytest.mark.parametrize("stop_at", [1, 5, 7], ids=["before any save", "after an epoch's end", "in the second epoch"])
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, stop_at, unbroken):
    balance = unbroken.balance
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "broken", stop_at, balance=balance)
    resumed = run(tmp_path / "broken", resume=True, balance=balance)
    torch.testing.assert_close(resumed.model.state_dict(), unbroken.model.state_dict(), rtol=0, atol=0)
    assert resumed.history.curves == unbroken.history.curves


def test_a_checkpoint_with_any_file_missing_or_cut_short_is_passed_over(tmp_path):
    run(tmp_path)
    newest = tmp_path / "checkpoint-12"
    assert last_whole_checkpoint(tmp_path) == newest
    for path in list(newest.iterdir()):
        content = path.read_bytes()
        path.write_bytes(content[: len(content) // 2])
        assert last_whole_checkpoint(tmp_path).name == "checkpoint-10", path.name
        path.unlink()
        assert last_whole_checkpoint(tmp_path).name == "checkpoint-10", path.name
        path.write_bytes(content)
    (newest / "optimizer.pt").unlink()
    with pytest.raises(InputError, match="not a whole checkpoint"):
        run(tmp_path, resume=str(newest))
