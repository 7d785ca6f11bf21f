"""A small Hugging Face Hub on loopback, for the unpatched `huggingface_hub`, `datasets` and `transformers` clients."""

import base64
import hashlib
import json
import re
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Literal
from urllib.parse import parse_qs, unquote, urlsplit

from tests.hub_rules import metadata_errors

USER, ORGANISATION = "tester", "test-lab"
WRITE_TOKEN, READ_TOKEN, STRANGER_TOKEN = "hf_standInWrites", "hf_standInReads", "hf_standInStranger"
ACCOUNTS = {WRITE_TOKEN: (USER, "write"), READ_TOKEN: (USER, "read"), STRANGER_TOKEN: ("stranger", "write")}

NAME = r"(?P<id>[^/]+/[^/]+)"
API = re.compile(rf"/api/(?P<kind>model|dataset|space)s/{NAME}(?:/(?P<action>[^/]+)(?:/(?P<rev>[^/]+))?(?P<path>.*))?")
FILE = re.compile(rf"/(?:(?P<kind>dataset|space)s/)?{NAME}/(?P<action>resolve)/(?P<rev>[^/]+)(?P<path>/.+)")


@dataclass
class Repo:
    private: bool = False
    gated: bool = False
    commits: dict[str, dict[str, bytes]] = field(default_factory=dict)  # each commit's whole tree, oldest first
    branches: dict[str, str] = field(default_factory=dict)

    @property
    def files(self) -> dict[str, bytes]:
        return self.commits[self.branches["main"]]

    def commit(self, files: dict[str, bytes], branch: str = "main") -> str:
        listing = [*self.commits, *((path, _blob_id(content)) for path, content in files.items())]
        sha = hashlib.sha1(repr(listing).encode()).hexdigest()
        self.commits[sha], self.branches[branch] = files, sha
        return sha


@dataclass
class Reply(Exception):
    status: int = 200
    body: Any = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)


class HubStandIn:
    """Repositories in memory. Their owner alone can write to them, and read those that are private or gated."""

    def __init__(self) -> None:
        self.repos: dict[tuple[str, str], Repo] = {}
        self.requests: list[str] = []  # such as "POST /api/repos/create"
        self.faults: list[dict[str, Any]] = []
        self.lock = threading.Lock()
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (_Handler,), {"hub": self}))
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, daemon=True).start()

    def add(self, repo_id: str, files: Path | Mapping[str, bytes | str], kind: str = "model", **access: bool) -> Repo:
        """Host a folder, or files by name, as a model, dataset or space. `access` is `private` or `gated`."""
        if isinstance(files, Path):
            files = {p.relative_to(files).as_posix(): p.read_bytes() for p in files.rglob("*") if p.is_file()}
        repo = self.repos[kind, repo_id] = Repo(**access)
        repo.commit({path: text.encode() if isinstance(text, str) else text for path, text in files.items()})
        return repo

    def repo(self, repo_id: str, kind: str = "model") -> Repo:
        return self.repos[kind, repo_id]

    def fail(
        self,
        how: int | Literal["drop"],
        on: str = "",
        times: float = float("inf"),
        reason: str = "Injected by the test",
        headers: Mapping[str, str] | None = None,
    ) -> None:
        """Answer with this status, or hang up, when "METHOD /path" contains `on`. `faults.clear()` ends it."""
        self.faults.append({"how": how, "on": on, "times": times, "reason": reason, "headers": dict(headers or {})})

    def reset(self) -> None:
        for record in (self.repos, self.requests, self.faults):
            record.clear()

    def answer(self, method: str, target: str, token: str | None, body: bytes) -> Reply | None:
        url = urlsplit(target)
        self.requests.append(f"{method} {url.path}")
        for fault in self.faults:
            if fault["times"] > 0 and fault["on"] in self.requests[-1]:
                fault["times"] -= 1
                if fault["how"] == "drop":
                    return None
                refusal = _error(fault["how"], fault["reason"])
                refusal.headers |= fault["headers"]
                return refusal
        if url.path == "/api/validate-yaml":
            errors = [{"message": message} for message in metadata_errors(json.loads(body)["content"])]
            return Reply(400 if errors else 200, {"errors": errors, "warnings": []})
        if url.path == "/api/whoami-v2":
            name, role = _account(token)
            organisations = [{"name": ORGANISATION}] if name == USER else []
            return Reply(body={"name": name, "orgs": organisations, "auth": {"accessToken": {"role": role}}})
        if url.path == "/api/repos/create":
            return self._create(json.loads(body), token)
        if route := API.fullmatch(url.path) or FILE.fullmatch(url.path):
            return self._answer_for_repo(route, parse_qs(url.query), token, body)
        return _error(404, "The stand-in has no such route")

    def _create(self, request: dict[str, Any], token: str | None) -> Reply:
        kind, repo_id = (
            request.get("type", "model"),
            f"{request['organization'] or _account(token)[0]}/{request['name']}",
        )
        _require_write_access(repo_id, token)
        body = {"url": f"{self.url}/{'' if kind == 'model' else kind + 's/'}{repo_id}"}
        if (kind, repo_id) in self.repos:
            return Reply(409, body)
        self.add(repo_id, {}, kind, private=request.get("visibility") == "private" or bool(request.get("private")))
        return Reply(body=body)

    def _answer_for_repo(self, route: re.Match, query: dict, token: str | None, body: bytes) -> Reply:
        repo_id, action, path = route["id"], route["action"], unquote(route["path"] or "").strip("/")
        repo, revision = self.repos.get((route["kind"] or "model", repo_id)), unquote(route["rev"] or "main")
        refusal = 403 if token in ACCOUNTS else 401
        if repo is None or (repo.private and not _owns(repo_id, token)):
            return _error(404 if token in ACCOUNTS else 401, "Repository not found", "RepoNotFound")
        if repo.gated and not _owns(repo_id, token) and action in ("resolve", "auth-check") and path != "README.md":
            return _error(refusal, f"Access to {repo_id} is restricted.", "GatedRepo")
        if action in ("preupload", "commit", "branch") or (action, revision) == ("auth-check", "write"):
            _require_write_access(repo_id, token)
        if action == "branch":
            repo.branches.setdefault(revision, repo.branches["main"])
        if action in ("auth-check", "branch"):
            return Reply()
        sha = repo.branches.get(revision, revision)
        if sha not in repo.commits:
            return _error(404, "Invalid rev id", "RevisionNotFound")
        files = repo.commits[sha]
        if action in (None, "revision"):
            siblings = [{"rfilename": name} for name in files]
            access = {"private": repo.private, "gated": repo.gated and "manual"}
            return Reply(body={"id": repo_id, "sha": sha, "siblings": siblings, **access})
        if action == "resolve" and path in files:
            return Reply(body=files[path], headers={"ETag": f'"{_blob_id(files[path])}"', "X-Repo-Commit": sha})
        if action == "tree" and (not path or any(name.startswith(f"{path}/") for name in files)):
            deep, prefix = query.get("recursive", [""])[0].lower() == "true", f"{path}/".lstrip("/")
            below = [entry for entry in _entries(files) if entry["path"].startswith(prefix)]
            return Reply(body=[entry for entry in below if deep or "/" not in entry["path"].removeprefix(prefix)])
        if action == "paths-info":
            return Reply(body=[entry for entry in _entries(files) if entry["path"] in parse_qs(body.decode())["paths"]])
        if action == "preupload":
            # "regular" puts every file into the commit itself, so that neither LFS nor Xet is needed.
            asked = json.loads(body)["files"]
            return Reply(body={"files": [{**file, "uploadMode": "regular", "shouldIgnore": False} for file in asked]})
        if action == "commit":
            sha = repo.commit(_after_commit(files, body), revision)
            return Reply(body={"commitUrl": f"{self.url}/{repo_id}/commit/{sha}", "commitOid": sha})
        missing = _error(404, "Entry not found", "EntryNotFound")
        missing.headers["X-Repo-Commit"] = sha
        return missing


class _Handler(BaseHTTPRequestHandler):
    hub: HubStandIn

    def respond(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        token = self.headers.get("Authorization", "").removeprefix("Bearer ") or None
        try:
            with self.hub.lock:
                reply = self.hub.answer(self.command, self.path, token, body)
        except Reply as refusal:
            reply = refusal
        if reply is None:
            return
        content = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        if reply.status == 200 and (span := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))):
            reply.status, content = 206, content[int(span[1]) : int(span[2] or len(content)) + 1]
        self.send_response(reply.status)
        for name, value in {"Content-Length": str(len(content)), **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_HEAD = do_POST = respond

    def log_message(self, *_: object) -> None:
        """Keep requests out of the tests' captured output."""


def _error(status: int, message: str, code: str | None = None) -> Reply:
    return Reply(status, {"error": message}, {"X-Error-Message": message} | ({"X-Error-Code": code} if code else {}))


def _account(token: str | None) -> tuple[str, str]:
    if token not in ACCOUNTS:
        raise _error(401, "Invalid credentials in Authorization header")
    return ACCOUNTS[token]


def _owns(repo_id: str, token: str | None) -> bool:
    owner = repo_id.split("/")[0]
    return token in ACCOUNTS and ACCOUNTS[token][0] == (USER if owner == ORGANISATION else owner)


def _require_write_access(repo_id: str, token: str | None) -> None:
    if _account(token)[1] != "write" or not _owns(repo_id, token):
        raise _error(403, f"You don't have the rights to write to {repo_id}")


def _blob_id(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()


def _entries(files: dict[str, bytes]) -> list[dict[str, Any]]:
    folders = sorted({parent.as_posix() for name in files for parent in Path(name).parents[:-1]})
    return [{"type": "directory", "path": name, "size": 0, "oid": _blob_id(name.encode())} for name in folders] + [
        {"type": "file", "path": name, "size": len(content), "oid": _blob_id(content)}
        for name, content in files.items()
    ]


def _after_commit(files: dict[str, bytes], operations: bytes) -> dict[str, bytes]:
    files = dict(files)
    for operation in map(json.loads, operations.splitlines()):
        if operation["key"] == "file":
            files[operation["value"]["path"]] = base64.b64decode(operation["value"]["content"])
        elif operation["key"] == "deletedFile":
            del files[operation["value"]["path"]]
    return files
