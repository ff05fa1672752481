"""A Hugging Face hub on loopback, with the faults that real ones have."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, quote, unquote, urlsplit

# Imported now, so that it keeps the real cache and endpoint for the tests that use those.
from huggingface_hub import close_session, constants

_PAGE = 4  # files in a page of a repo's tree


def files_of(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()
    }


class MockHub(ThreadingHTTPServer):
    """`faults` maps a file's name to what goes wrong on its next downloads, in order:

    "drop" (half is sent), "stall" (half is sent, then nothing until `resume` is set), "flip" (one byte is wrong),
    "whole" (the Range header is ignored), or an HTTP status.
    """

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.refs, self.commits = {}, {}  # by (repo, ref) and by commit
        self.faults, self.sizes = {}, {}  # `sizes` are claimed in place of the true ones
        self.gated, self.refused = set(), set()
        self.requests = []  # (path, Range header)
        self.down = False
        self.stale_commit = None  # named for a repo when no revision is asked for, though it is not here
        self.resume = threading.Event()

    def add(self, repo, files, ref="main"):
        commit = hashlib.sha1(repr((repo, sorted(files.items()))).encode()).hexdigest()
        self.refs[repo, ref] = self.refs[repo, commit] = commit
        self.commits[commit] = files
        return commit

    def fetched(self, name):
        """The Range header of each request for a file, but for those that only look at its start."""
        ranges = [wanted for path, wanted in self.requests if "/resolve/" in path and path.endswith(f"/{name}")]
        return [wanted for wanted in ranges if not (wanted or "").startswith("bytes=0-")]

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""


def serve(tmp_path, monkeypatch):
    """For a fixture: a hub that this process and its children use, with a cache and a user's folder of their own."""
    hub = MockHub()
    threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
    variables = {"HF_ENDPOINT": hub.url, "HF_HOME": tmp_path / "hf", "HF_HUB_CACHE": tmp_path / "hf" / "hub"}
    variables |= {"HOME": tmp_path / "user", "USERPROFILE": tmp_path / "user", "OLLAMA_MODELS": tmp_path / "ollama"}
    for name, value in (variables | {"no_proxy": "127.0.0.1"}).items():
        monkeypatch.setenv(name, str(value))
    for name in ("HF_TOKEN", "HF_HUB_OFFLINE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(constants, "ENDPOINT", hub.url)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "hf" / "token"))
    monkeypatch.setattr("localchat.models.download._RETRY_DELAYS", (0, 0))
    close_session()
    yield hub
    hub.resume.set()
    close_session()
    hub.shutdown()
    hub.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        hub, url = self.server, urlsplit(self.path)
        query = {name: values[0] for name, values in parse_qs(url.query).items()}
        hub.requests.append((unquote(url.path), self.headers["Range"]))
        if hub.down:
            return None
        if url.path == "/api/models":
            repos = sorted({repo for repo, _ in hub.refs if query["search"] in repo.lower()})
            return self._json([{"id": repo, "downloads": 7, "tags": ["gguf", "conversational"]} for repo in repos])
        route = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+)(?:/(revision|tree|resolve)/([^/]+)/?(.*))?", url.path)
        asked, kind, ref, name = (unquote(part) for part in route.groups(""))
        repo = next((repo for repo, _ in hub.refs if repo.lower() == asked.lower()), None)
        if asked in hub.refused:
            return self._send(403)
        if repo is None:
            return self._send(401, headers={"X-Error-Code": "RepoNotFound"})
        if hub.stale_commit and not kind:
            return self._json({"id": repo, "sha": hub.stale_commit})
        if ref == hub.stale_commit:
            return self._send(404)
        if (commit := hub.refs.get((repo, ref or "main"))) is None:
            return self._send(404, headers={"X-Error-Code": "RevisionNotFound"})
        if kind == "tree":
            return self._tree(hub.commits[commit], int(query.get("cursor", 0)))
        if kind != "resolve":
            return self._json({"id": repo, "sha": commit})
        if repo in hub.gated and self.headers["Authorization"] != "Bearer granted":
            return self._send(401, headers={"X-Error-Code": "GatedRepo"})
        return self._file(name, hub.commits[commit][name])

    def _tree(self, files, start):
        entries = []
        for name, data in sorted(files.items())[start : start + _PAGE]:
            size = self.server.sizes.get(name, len(data))
            entry = {"type": "file", "path": name, "size": size}
            entry["oid"] = hashlib.sha1(b"blob %d\0%b" % (len(data), data)).hexdigest()
            if name.endswith((".gguf", ".safetensors", ".bin")):
                entry["lfs"] = {"oid": hashlib.sha256(data).hexdigest(), "size": size, "pointerSize": 134}
            entries.append(entry)
        following = f'<{self.server.url}{quote(urlsplit(self.path).path)}?cursor={start + _PAGE}>; rel="next"'
        self._json(entries, {"Link": following} if start + _PAGE < len(files) else {})

    def _file(self, name, data):
        start, _, end = (self.headers["Range"] or "bytes=0-").removeprefix("bytes=").partition("-")
        faults = [] if end else self.server.faults.get(name, [])
        fault = faults.pop(0) if faults else None
        if isinstance(fault, int):
            return self._send(fault)
        is_partial = self.headers["Range"] and fault != "whole"
        body = data[int(start) : int(end) + 1 if end else None] if is_partial else data
        if fault == "flip":
            body = body[:-1] + bytes([body[-1] ^ 1])
        half = len(body) // 2 if fault in ("drop", "stall") else len(body)
        self._send(206 if is_partial else 200, body[:half], {"Content-Length": len(body)})
        if fault == "stall":
            self.server.resume.wait()
            self.wfile.write(body[half:])
        return None

    def _json(self, value, headers=None):
        self._send(200, json.dumps(value).encode(), headers)

    def _send(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)
