"""`hf-margctrl push`: upload a finished run, or retry an upload that failed."""

from hf_margctrl.api import Result, load_result
from hf_margctrl.settings.push import PushSettings


def push(settings: PushSettings) -> None:
    result = load_result(settings.folder)
    earlier = result.record.get("hub") or {}
    Result.push_to_hub(  # which refuses an audit, since it has no model
        result,
        settings.hub_model_id or earlier.get("repo_id") or result.folder.resolve().name,
        private=earlier.get("private") if settings.hub_private_repo is None else settings.hub_private_repo,
        revision=settings.hub_revision or earlier.get("revision"),
        token=settings.hub_token,
    )
