"""`hf-margctrl push`: upload a finished run, or retry an upload that failed."""

from pathlib import Path

from hf_margctrl.hub.runs import own_files, push_run
from hf_margctrl.hub.upload import Destination, open_repository
from hf_margctrl.results.stored import read_results
from hf_margctrl.settings.push import PushSettings


def push(settings: PushSettings) -> None:
    folder = Path(settings.folder).expanduser()
    results = read_results(folder)
    own_files(folder, results)  # an incomplete run is refused before a repository is made for it
    earlier = results.get("hub") or {}
    destination = Destination(
        repo_id=settings.hub_model_id or earlier.get("repo_id") or folder.resolve().name,
        private=earlier.get("private") if settings.hub_private_repo is None else settings.hub_private_repo,
        revision=settings.hub_revision or earlier.get("revision"),
        token=settings.hub_token,
    )
    push_run(folder, open_repository(destination))
