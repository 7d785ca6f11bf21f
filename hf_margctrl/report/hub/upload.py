"""Sending named files to a model repository, with one clear message when the Hub says no."""

import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from huggingface_hub import CommitInfo, CommitOperationAdd, CommitOperationDelete, HfApi, errors, get_token

from hf_margctrl.data.columns import listing
from hf_margctrl.errors import InputError, chain_of, hub_reason, lost_connection
from hf_margctrl.report.hub.limits import limiting_response, waiting_out_limits
from hf_margctrl.results.stored import RESULTS_FILE

logger = logging.getLogger(__name__)

# An earlier push's files that would be loaded in place of the new ones.
LOADED_FILES = re.compile(r"(adapter_)?(config\.json|model(-\d+-of-\d+)?\.safetensors(\.index\.json)?)")
# What other runtimes would go on serving, and what would change the new tokenizer.
OTHER_COPIES = re.compile(
    r"(?!(last-)?checkpoint)(.*\.(onnx|onnx_data|onnx\.data|ort|gguf|tflite|ot|msgpack|h5|mlmodel|pte)|"
    r".*\.mlpackage/.*|(.*/)?openvino_model.*|(pytorch|adapter|tf|flax)_model.*\.(bin|json))|"
    r"special_tokens_map\.json|added_tokens\.json"
)
STORAGE_WORDS = re.compile("storage|quota", re.IGNORECASE)
LOG_IN = "Run `hf auth login`, or set HF_TOKEN, with a write token from https://huggingface.co/settings/tokens."


@dataclass(frozen=True)
class Destination:
    repo_id: str
    private: bool | None = None
    revision: str | None = None
    token: str | None = field(default=None, repr=False)

    def record(self) -> dict[str, str | bool | None]:
        """What `results.json` keeps of it, so that a retry goes to the same place and stays private."""
        return {"repo_id": self.repo_id, "private": self.private, "revision": self.revision}


def require_token(token: str | None) -> None:
    if not (token or get_token()):
        raise InputError(f"Pushing to the Hub needs a token, and none was found. {LOG_IN}")


def open_repository(destination: Destination, base: str | None = None) -> Destination:
    """Create the repository and its branch where needed, and prove that the token can write there.

    Returns the destination with its owner's name filled in. `base` is that of an adapter that is to go there.
    """
    require_token(destination.token)
    with explaining_refusal(destination.repo_id):
        return waiting_out_limits(partial(_open_repository, destination, base))


def try_repository(destination: Destination, base: str | None) -> Destination | None:
    """The same before training, which waits for no rate limit: other processes would give up, and no model is saved."""
    require_token(destination.token)
    with explaining_refusal(destination.repo_id):
        try:
            return _open_repository(destination, base)
        except Exception as error:
            if limiting_response(error) is None:
                raise
    logger.warning("The Hub is limiting requests, so the repository is checked once the model is saved.")
    return None


def _open_repository(destination: Destination, base: str | None) -> Destination:
    api = HfApi(token=destination.token)
    repo_id = api.create_repo(destination.repo_id, private=destination.private, exist_ok=True).repo_id
    # Creating a repository that exists succeeds with any token that can see it.
    api.auth_check(repo_id, write=True)
    if destination.private and not api.model_info(repo_id).private:
        raise InputError(
            f"{repo_id} exists and is public, but a private repository was asked for. Make it private in its "
            "settings on the Hub, or choose another --hub_model_id."
        )
    if base:
        present = api.list_repo_files(repo_id)
        holds_anothers_model = "config.json" in present and RESULTS_FILE not in present
        if holds_anothers_model or base.casefold() == repo_id.casefold():
            raise InputError(
                f"{repo_id} holds a whole model, which an adapter would replace, and may need as its base. Choose "
                "another --hub_model_id, or save the merged model."
            )
    if destination.revision not in (None, "main") and not str(destination.revision).startswith("refs/"):
        api.create_branch(repo_id, branch=str(destination.revision), exist_ok=True)
    return replace(destination, repo_id=repo_id)


def upload(destination: Destination, files: Mapping[str, Path | bytes], message: str, waits: bool = True) -> CommitInfo:
    """Commit these files, by their names in the repository, all or none. If it `waits`, it outlasts a rate limit."""
    commit = partial(_commit, destination, files, message)
    with explaining_refusal(destination.repo_id):
        return waiting_out_limits(commit) if waits else commit()


def _commit(destination: Destination, files: Mapping[str, Path | bytes], message: str) -> CommitInfo:
    api = HfApi(token=destination.token)
    operations: list[CommitOperationAdd | CommitOperationDelete] = [
        CommitOperationAdd(name, content) for name, content in files.items()
    ]
    if any(LOADED_FILES.fullmatch(name) for name in files):
        present = api.list_repo_files(destination.repo_id, revision=destination.revision)
        stale = [
            name
            for name in present
            if name not in files and (LOADED_FILES.fullmatch(name) or OTHER_COPIES.fullmatch(name))
        ]
        operations += map(CommitOperationDelete, stale)
        if copies := list(filter(OTHER_COPIES.fullmatch, stale)):
            logger.warning("These are the old model's, and stay only in the repository's history: %s", listing(copies))
    return api.create_commit(destination.repo_id, operations, commit_message=message, revision=destination.revision)


@contextmanager
def explaining_refusal(repo_id: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if explained := _cause_and_cure(error):
            cause, cure = explained
            raise InputError(f"Cannot push to {repo_id}: {cause}{hub_reason(error)} {cure}".rstrip()) from error
        raise


def _cause_and_cure(error: Exception) -> tuple[str, str] | None:
    """One status has many causes, such as 403 for a full storage quota, so the Hub's reason goes between the two."""
    statuses = (getattr(getattr(cause, "response", None), "status_code", None) for cause in chain_of(error))
    status = next(filter(None, statuses), None)
    if isinstance(error, InputError):
        return None
    if isinstance(error, errors.HFValidationError):
        return "that is not a repository's name.", "Give --hub_model_id as `name` or `owner/name`."
    if isinstance(error, errors.OfflineModeIsEnabled):
        return "HF_HUB_OFFLINE is set.", "Unset it."
    if status == 401:
        return "the Hub does not accept the token.", LOG_IN
    if status == 404:
        return "there is no such repository or branch, or the token cannot see it.", "Check the name."
    if status == 403:
        cure = "If the token may not write there, use a write token, and your own or your organisation's name as owner."
        return "the Hub refused it (HTTP 403).", "" if STORAGE_WORDS.search(hub_reason(error)) else cure
    if status == 429:
        return "the Hub is limiting requests (HTTP 429).", "Try again later."
    if status and status >= 500:
        return f"the Hub had a server error (HTTP {status}).", "Try again later."
    # Addresses are left out, since those of uploads are signed.
    text = " ".join(re.sub(r"https?://\S+", "", str(error)).split())
    if "Invalid metadata" in text:
        return "the Hub refused it.", " ".join(str(error).split())
    if status:
        return f"the Hub refused it (HTTP {status}).", ""
    if lost_connection(error):
        return "the connection to the Hub failed.", "Check the network."
    if isinstance(error, RuntimeError | ConnectionError):  # Xet's, which have the Hub's reason only in their text
        return f"the transfer failed ({text}).", "Check the network, and your storage quota on the Hub."
    return None
