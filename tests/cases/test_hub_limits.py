"""The Hub as it really behaves: it limits commits, gives reasons, and files scores under the dataset of a card."""

import json
from types import SimpleNamespace

import pytest
import torch
from huggingface_hub import ModelCard
from safetensors.torch import load

import hf_margctrl as mc
from hf_margctrl.errors import InputError
from hf_margctrl.report.hub.cards import render_card
from hf_margctrl.report.hub.metadata import with_index_results
from hf_margctrl.report.hub.upload import Destination, upload
from tests import tiny
from tests.hub_stand_in import USER, WRITE_TOKEN

REPO = f"{USER}/run"
DESTINATION = Destination(REPO, token=WRITE_TOKEN)
COMMIT_LIMIT = "You have exceeded the rate limit for repository commits (128 per hour). You can retry this action in "


@pytest.fixture
def waits(monkeypatch, instant_retries):
    """The seconds of each wait, none of which is slept."""
    slept = []
    monkeypatch.setattr("hf_margctrl.report.hub.limits.time", SimpleNamespace(sleep=slept.append))
    return slept


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    tiny.train(folder, "--dataset_config", "n=40,d=4", "--max_steps", 2)
    return folder


def trained(folder, monkeypatch, n_steps, **arguments):
    """It saves at each step, and each takes 15 s."""
    trainer = mc.SDTrainer(
        model=tiny.vector_model(),
        args=tiny.arguments(
            folder / "run",
            **{"max_steps": n_steps, "save_strategy": "steps", "save_steps": 1, "save_total_limit": 1} | arguments,
            push_to_hub=True,
            hub_token=WRITE_TOKEN,
        ),
        train_dataset=tiny.vector_dataset(),
    )
    clock = SimpleNamespace(monotonic=lambda: 15 * trainer.state.global_step)
    monkeypatch.setattr("hf_margctrl.trainers.support.pushing.time", clock)
    trainer.train()
    return trainer


def has_the_weights_of(trainer, hub):
    pushed = load(hub.repo(REPO).files["model.safetensors"])
    return torch.equal(pushed["classifier.weight"], trainer.model.classifier.weight)


@pytest.mark.parametrize("always", [False, True])
def test_short_epochs_stay_under_the_limit_and_the_last_goes_up(hub, tmp_path, monkeypatch, always):
    trainer = trained(tmp_path, monkeypatch, 16, hub_always_push=always)
    n_commits, hours = sum("/commit/" in request for request in hub.requests), 16 * 15 / 3600
    assert 2 <= n_commits <= 128 * hours / 2
    assert has_the_weights_of(trainer, hub)


def test_checkpoints_that_a_limit_turned_away_go_up_later(hub, waits, tmp_path, monkeypatch):
    hub.fail(429, "/commit/", times=2, reason=f"{COMMIT_LIMIT}5 minutes.")
    trainer = trained(tmp_path, monkeypatch, 3, hub_strategy="all_checkpoints")
    assert waits == [301] and has_the_weights_of(trainer, hub)
    assert {f"checkpoint-{step}/model.safetensors" for step in (1, 2, 3)} <= set(hub.repo(REPO).files)
    assert not list((tmp_path / "run").glob(".*"))


@pytest.mark.parametrize(
    ("on", "answer", "expected"),
    [
        ("/commit/", {"reason": f"{COMMIT_LIMIT}about 1 hour."}, [3601]),
        ("/commit/", {"headers": {"Retry-After": "90"}}, [91]),
        ("/repos/create", {"headers": {"RateLimit": '"api";r=0;t=55'}}, [56]),
        ("/commit/", {"headers": {"RateLimit": '"api";r=400;t=55'}, "times": 3}, [1, 2, 4]),
    ],
)
def test_the_final_model_waits_for_as_long_as_the_hub_asks(hub, logged_in, waits, run, on, answer, expected):
    hub.fail(429, on, **{"times": 1} | answer)
    mc.load_result(run).push_to_hub(REPO)
    assert waits == expected
    assert hub.repo(REPO).files["model.safetensors"] == (run / "model.safetensors").read_bytes()


def test_a_limit_that_never_lifts_ends_with_the_way_to_retry(hub, logged_in, waits, run):
    hub.fail(429, "/commit/", reason=f"{COMMIT_LIMIT}about 1 hour.")
    with pytest.raises(InputError, match=r"128 per hour.*hf-margctrl push"):
        mc.load_result(run).push_to_hub(REPO)
    assert waits == [3601]


@pytest.mark.parametrize("status", [400, 401, 402, 403, 404, 413, 503])
def test_the_hubs_own_reason_is_shown(hub, instant_retries, status):
    hub.add(REPO, {})
    hub.fail(status, "/commit/", reason="Private repository storage limit reached")
    with pytest.raises(InputError, match="Private repository storage limit reached") as refusal:
        upload(DESTINATION, {"notes.txt": b"notes"}, "Add notes")
    assert status == 401 or "write token" not in str(refusal.value)


def test_the_hubs_reason_for_refusing_a_model_is_shown(hub):
    hub.fail(403, reason="Your organisation requires single sign-on")
    with pytest.raises(InputError, match="requires single sign-on"):
        mc.load_model("someone/model")


def scored_datasets(card):
    return {score.dataset_type for score in ModelCard(card).data.eval_results}


@pytest.mark.parametrize(
    ("name", "hub_id", "published"),
    [
        ("biased-mnist", "ylecun/mnist", None),
        ("imagenet9", "ILSVRC/imagenet-1k", None),
        ("ylecun/mnist", "ylecun/mnist", "ylecun/mnist"),
        ("waterbirds", "grodino/waterbirds", "grodino/waterbirds"),
    ],
)
def test_a_score_is_filed_only_under_the_data_that_it_was_measured_on(run, name, hub_id, published):
    results = mc.load_result(run).record
    results["dataset"] |= {"name": name, "hub_id": hub_id}
    own_card, audited_card = render_card(results), with_index_results("", results, "model")
    assert scored_datasets(own_card) == scored_datasets(audited_card) == {published or f"local-{name}"}
    assert ModelCard(own_card).data.datasets == (published and [published])


def test_an_earlier_releases_card_is_corrected_as_it_is_pushed(hub, logged_in, run, tmp_path):
    folder = mc.load_result(run).save(tmp_path / "earlier")
    results = json.loads((folder / "results.json").read_bytes())
    results["dataset"] |= {"name": "biased-mnist", "hub_id": "ylecun/mnist"}
    del results["dataset"]["made_splits"], results["checksums"]
    (folder / "results.json").write_text(json.dumps(results))
    card = render_card(results).replace("type: local-biased-mnist", "type: ylecun/mnist")
    (folder / "README.md").write_text(card.replace("---\n", "---\ndatasets:\n- ylecun/mnist\n", 1) + "My own words.")
    mc.load_result(folder).push_to_hub(REPO)
    pushed = hub.repo(REPO).files["README.md"].decode()
    assert "ylecun/mnist" not in pushed and "My own words." in pushed
    assert scored_datasets(pushed) == {"local-biased-mnist"}
