"""The real clients against the stand-in: other tests can trust it only as far as these pass."""

from importlib.metadata import version

import datasets
import pytest
from huggingface_hub import HfApi, errors, hf_hub_download, snapshot_download

from tests.hub_stand_in import READ_TOKEN, STRANGER_TOKEN, USER, WRITE_TOKEN


def parquet(tmp_path, **columns) -> bytes:
    datasets.Dataset.from_dict(columns).to_parquet(tmp_path / "rows.parquet")
    return (tmp_path / "rows.parquet").read_bytes()


def test_an_uploaded_folder_comes_back(hub, logged_in, tmp_path):
    (tmp_path / "deep").mkdir()
    (tmp_path / "deep/a b.bin").write_bytes(b"\0\1")
    repo_id = HfApi().create_repo("model").repo_id
    HfApi().upload_folder(repo_id=repo_id, folder_path=tmp_path)
    assert hub.repo(f"{USER}/model").files == {"deep/a b.bin": b"\0\1"}
    snapshot_download(repo_id, local_dir=tmp_path / "copy")
    assert (tmp_path / "copy/deep/a b.bin").read_bytes() == b"\0\1"


def test_a_dataset_loads_by_id(hub, tmp_path):
    files = {"data/train-0.parquet": parquet(tmp_path, x=[1, 2]), "data/test-0.parquet": parquet(tmp_path, x=[3])}
    hub.add("someone/rows", files, "dataset")
    splits = datasets.load_dataset("someone/rows")
    assert {name: rows["x"][:] for name, rows in splits.items()} == {"train": [1, 2], "test": [3]}
    assert "GET /info" in hub.requests  # the dataset viewer's request stayed on loopback too


def test_a_gated_dataset_needs_access(hub, tmp_path, monkeypatch):
    hub.add(f"{USER}/gated", {"README.md": "", "train.parquet": parquet(tmp_path, x=[1])}, "dataset", gated=True)
    with pytest.raises(datasets.exceptions.DatasetNotFoundError, match="gated"):
        datasets.load_dataset(f"{USER}/gated")
    monkeypatch.setenv("HF_TOKEN", READ_TOKEN)
    assert len(datasets.load_dataset(f"{USER}/gated")["train"]) == 1


def test_only_the_owner_sees_a_private_repository_and_only_a_write_token_changes_it(hub):
    repo_id = HfApi().create_repo("secret", private=True, token=WRITE_TOKEN).repo_id
    assert HfApi().model_info(repo_id, token=READ_TOKEN).private
    for token in (False, STRANGER_TOKEN):
        with pytest.raises(errors.RepositoryNotFoundError):
            HfApi().model_info(repo_id, token=token)
    with pytest.raises(errors.HfHubHTTPError, match="403"):
        HfApi().upload_file(path_or_fileobj=b"x", path_in_repo="x", repo_id=repo_id, token=READ_TOKEN)


def test_a_card_with_a_local_path_is_refused(hub, logged_in):
    hub.add(f"{USER}/model", {})
    card = b"---\nbase_model: /home/me/model\n---\n"
    with pytest.raises(ValueError, match="not a repository id"):
        HfApi().upload_file(path_or_fileobj=card, path_in_repo="README.md", repo_id=f"{USER}/model")


@pytest.mark.parametrize("how", [429, 500, "drop"])
def test_the_client_retries_through_a_passing_fault(hub, instant_retries, how):
    if how == "drop" and version("huggingface_hub").startswith("1."):
        pytest.skip("the client retries a dropped connection from version 2")
    hub.add("someone/model", {"config.json": "{}"})
    hub.fail(how, on="HEAD /someone", times=2)
    hf_hub_download("someone/model", "config.json")
    assert sum(request.startswith("HEAD /someone") for request in hub.requests) == 3
