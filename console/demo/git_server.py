"""Serving repositories over HTTP with git's own backend, to callers that have the token."""

import base64
import os
import secrets
import subprocess
from email.parser import BytesHeaderParser
from pathlib import Path

from console.demo.serving import Handler


def git(repository: Path, *arguments: str, given: bytes = b"") -> bytes:
    """Run git in a repository, without this user's own settings, and return its output."""
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull}
    command = ["git", "-C", str(repository), *arguments]
    return subprocess.run(command, env=env, input=given, capture_output=True, check=True).stdout


def create(repository: Path, files: dict[str, bytes], message: str = "Start") -> None:
    """Make a bare repository whose branch main has these files."""
    repository.mkdir(parents=True)
    git(repository, "init", "--quiet", "--bare", "--initial-branch=main")
    commit(repository, files, message, is_first=True)


def commit(
    repository: Path,
    files: dict[str, bytes],
    message: str,
    branch: str = "main",
    *,
    is_first: bool = False,
) -> None:
    """Add a commit that writes these files to a branch."""
    script = [b"commit refs/heads/%b\n" % branch.encode()]
    script += [b"committer Demo <demo@localhost> now\n", _data(message.encode())]
    script += [b"from refs/heads/%b^0\n" % branch.encode()] * (not is_first)
    for path, content in files.items():
        script += [b"M 644 inline %b\n" % path.encode(), _data(content)]
    git(repository, "fast-import", "--quiet", "--date-format=now", given=b"".join(script))


def answer_to(handler: Handler, folder: Path, token: str) -> tuple[int, bytes, dict[str, str]]:
    """Carry out a request for a repository in `folder`. Return the status, body and headers."""
    body = _body_of(handler)
    basic = handler.headers.get("Authorization", "").removeprefix("Basic ")
    if not secrets.compare_digest(base64.b64decode(basic).partition(b":")[2], token.encode()):
        return 401, b"", {"WWW-Authenticate": 'Basic realm="git"'}
    path, _, query = handler.path.partition("?")
    env = {
        "PATH": os.environ["PATH"],
        "GIT_PROJECT_ROOT": str(folder),
        "GIT_HTTP_EXPORT_ALL": "1",
        "GIT_PROTOCOL": handler.headers.get("Git-Protocol", ""),
        "REMOTE_USER": "loopwarden",
        "REQUEST_METHOD": handler.command,
        "PATH_INFO": path,
        "QUERY_STRING": query,
        "CONTENT_TYPE": handler.headers.get("Content-Type", ""),
        "HTTP_CONTENT_ENCODING": handler.headers.get("Content-Encoding", ""),
    }
    said = subprocess.run(["git", "http-backend"], env=env, input=body, capture_output=True).stdout
    head, _, content = said.partition(b"\r\n\r\n")
    headers = dict(BytesHeaderParser().parsebytes(head))
    return int(headers.pop("Status", "200").split()[0]), content, headers


def _body_of(handler: Handler) -> bytes:
    """Git sends a large push in chunks."""
    if handler.headers.get("Transfer-Encoding") != "chunked":
        return handler.read_body()
    chunks = []
    while size := int(handler.rfile.readline() or b"0", 16):
        chunks.append(handler.rfile.read(size + 2)[:-2])
    handler.rfile.readline()
    return b"".join(chunks)


def _data(content: bytes) -> bytes:
    return b"data %d\n%b\n" % (len(content), content)
