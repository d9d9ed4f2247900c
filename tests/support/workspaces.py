"""A workspace called `repo`, the calls of its tools, and a real git server that wants a token."""

import uuid

import psutil

from console.demo import git_server
from runs import journal
from runs.config.changes import secret_set
from runs.core.format import entries as e
from runs.core.workspaces import objects
from runs.journal import workspace_objects
from tests.support.servers import Listening, calls
from tests.support.world import ADMIN

GIT_TOKEN = "git-token-5b1e7c09d2"
FILES = {"README.md": b"A shop.\n", "shop/prices.py": b"VAT = 19\n", ".gitignore": b"*.log\n"}


def shell(command, **more):
    return "repo__shell", {"command": command} | more


def write(path, content="New.\n"):
    return "repo__write", {"path": path, "content": content}


def push(branch="fix", message="Fix it"):
    return "repo__push", {"branch": branch, "message": message}


def steps(*each):
    """One step of the model for each call. A text is a shell command."""
    return [calls(shell(call) if isinstance(call, str) else call) for call in each]


def give_a_workspace(world, **definition):
    world.configure(workspaces={"repo": definition}, agents={"agent": {"tools": ["repo__*"]}})


def told(world, run):
    """What the model was told of each call, but for `finish`."""
    ends = world.entries(run, e.CallReceipt, e.CallResolved)
    return [end.text for end in ends if not end.call.startswith(e.OURS)]


def stored_files(run):
    run.refresh_from_db()
    tree = journal.state_of(run).workspaces["repo"].tree
    found = objects.changes(workspace_objects.read, objects.EMPTY_TREE, tree)
    return {
        objects.readable(path): next(workspace_objects.read([new.id])).content
        for path, _, new in found
    }


def a_sleep():
    """A command whose process can be told from every other on the machine."""
    return f"sleep 100.{uuid.uuid4().int % 10**9}"


def processes_of(command):
    every = psutil.process_iter(["cmdline"])
    return [each for each in every if each.info["cmdline"] == command.split()]


class GitServer(Listening):
    def __init__(self, folder, files=FILES):
        super().__init__()
        self.path, self.token = folder / "shop.git", GIT_TOKEN
        git_server.create(self.path, files)
        self.requests = []
        # Each is called with the handler, before or after git has taken a push.
        self.before_a_push = self.after_a_push = lambda handler: None

    def give_to(self, world, **definition):
        secret_set(ADMIN, "git", GIT_TOKEN)
        git = {"url": f"{self.url}/shop.git", "token": "${secret:git}"}
        give_a_workspace(world, git=git, **definition)
        return self

    def git(self, *arguments):
        return git_server.git(self.path, *arguments).decode().strip()

    def commit(self, files, branch="main"):
        git_server.commit(self.path, files, "Meanwhile", branch)

    @property
    def branches(self):
        return self.git("branch", "--format=%(refname:short)").split()

    @property
    def pushes(self):
        return sum(path.endswith("/git-receive-pack") for path in self.requests)

    def serve(self, handler):
        self.requests.append(handler.path)
        if is_a_push := handler.path.endswith("/git-receive-pack"):
            self.before_a_push(handler)
        answer = git_server.answer_to(handler, self.path.parent, self.token)
        if is_a_push:
            self.after_a_push(handler)
        handler.answer(*answer)
