"""`hf-margctrl push`, against the stand-in."""

import pytest

from hf_margctrl.cli import main
from tests.hub.finished_run import finished_run
from tests.hub_stand_in import ORGANISATION, READ_TOKEN, USER, WRITE_TOKEN

UPLOADED = {"README.md", "results.json", "config.json", "model.safetensors", "curves.png"}


@pytest.fixture
def run(tmp_path):
    return finished_run(tmp_path / "birds")


def push(run, *flags):
    return main(["push", str(run), *flags])


def test_only_the_runs_own_files_go_and_never_the_token(hub, run, capsys):
    (run / "patients.csv").write_text("private")
    assert push(run, "--hub_token", WRITE_TOKEN) == 0
    files = hub.repo(f"{USER}/birds").files
    assert files.keys() == set(UPLOADED)
    assert all(files[name] == (run / name).read_bytes() for name in files.keys() - {"results.json"})
    assert f'model="{USER}/birds"' in files["README.md"].decode()
    assert WRITE_TOKEN not in f"{files} {capsys.readouterr()}"


@pytest.mark.parametrize(
    ("token", "flags", "message"),
    [
        (None, [], "none was found. Run `hf auth login`"),
        ("hf_expired", [], "does not accept the token"),
        (READ_TOKEN, [], "may not write"),
        (READ_TOKEN, ["--hub_model_id", f"{USER}/public"], "may not write"),
        (WRITE_TOKEN, ["--hub_model_id", "someone/birds"], "may not write"),
        (WRITE_TOKEN, ["--hub_model_id", "my birds"], "not a repository's name"),
        (WRITE_TOKEN, ["--hub_model_id", "public", "--hub_private_repo"], "exists and is public"),
    ],
)
def test_a_wrong_token_or_repository_gets_one_message(hub, run, capsys, monkeypatch, token, flags, message):
    public = hub.add(f"{USER}/public", {})
    monkeypatch.setenv("HF_TOKEN", token or "")
    assert push(run, *flags) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and "hf_" not in line.replace("hf_margctrl", "")
    assert len(hub.repos) == 1 and not public.files


@pytest.mark.parametrize(
    ("how", "on", "message"),
    [
        (401, "/commit/", "does not accept the token"),
        (429, "/commit/", "limiting requests"),
        (500, "/commit/", "server error (HTTP 500)"),
        (500, "/preupload/", "server error (HTTP 500)"),
        ("drop", "/commit/", "connection to the Hub failed"),
    ],
)
def test_a_retry_goes_where_the_failed_push_was_going(
    hub, logged_in, instant_retries, run, capsys, monkeypatch, how, on, message
):
    monkeypatch.setattr("hf_margctrl.report.hub.limits.GUESSED_WAITS", ())
    hub.fail(how, on)
    assert push(run, "--hub_model_id", f"{ORGANISATION}/net", "--hub_private_repo", "--hub_revision", "v2") == 2
    line = capsys.readouterr().err.splitlines()[-1]
    assert message in line and f"`hf-margctrl push {run}`" in line
    hub.reset()
    assert push(run) == 0
    repo = hub.repo(f"{ORGANISATION}/net")
    assert repo.private and set(repo.commits[repo.branches["v2"]]) == UPLOADED and not repo.files


def test_an_edited_card_is_kept(hub, logged_in, run):
    card = (run / "README.md").read_text() + "\nMy own remark.\n"
    (run / "README.md").write_text(card)
    assert push(run) == 0
    assert hub.repo(f"{USER}/birds").files["README.md"].decode() == card


def test_an_earlier_adapter_does_not_stay_to_shadow_the_new_weights(hub, logged_in, run):
    repo = hub.add(f"{USER}/birds", {"adapter_config.json": "{}", "adapter_model.safetensors": "", "LICENSE": "MIT"})
    assert push(run) == 0
    assert set(repo.files) == UPLOADED | {"LICENSE"}


def test_an_incomplete_run_is_refused_before_the_hub_is_asked(hub, logged_in, run, capsys):
    (run / "model.safetensors").unlink()
    assert [push(run), push(run.parent)] == [2, 2]
    first, second = capsys.readouterr().err.splitlines()
    assert "lacks model.safetensors" in first and "has no results.json" in second
    assert not hub.requests


def test_ctrl_c_during_an_upload_names_the_command_that_finishes_it(hub, logged_in, run, monkeypatch, capsys):
    def interrupted(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr("hf_margctrl.report.hub.runs.upload", interrupted)
    assert push(run) == 130
    assert f"`hf-margctrl push {run}`" in capsys.readouterr().err
