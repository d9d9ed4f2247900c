"""The tools that a workspace yields. Nobody writes one by hand."""

from typing import Any, Literal, get_args

from runs.config.fields import STORED
from runs.config.tool import Tool, object_of
from runs.config.workspace import WorkspaceConfig
from runs.core.conversation.attachments import MOST_FILES

Operation = Literal["shell", "read", "write", "edit", "push"]
# The time that a call has beside its command and `setup`: to fetch, lay out and store the files.
HANDLING_SECONDS = 300
_PUSH_SECONDS = 120
# An argument of a process cannot be longer than 128 kB.
_LONGEST_COMMAND = 30_000
_PATH = {"type": "string", "minLength": 1, "maxLength": 1000, "description": "From /workspace."}


class WorkspaceTool(Tool):
    workspace: str
    operation: Operation
    definition: WorkspaceConfig

    @property
    def service(self) -> str:
        return f"workspace {self.workspace}" + " remote" * (self.operation == "push")

    @property
    def address_secrets(self) -> list[str]:
        return []

    @property
    def reads_input(self) -> bool:
        return False

    @property
    def needs_a_sandbox(self) -> bool:
        return self.operation != "push"


def tools_of(name: str, config: WorkspaceConfig) -> dict[str, WorkspaceTool]:
    """Return a workspace's tools, by the names that models use."""
    return {f"{name}__{each}": _tool(name, each, config) for each in _operations(config)}


def _operations(config: WorkspaceConfig) -> list[Operation]:
    return [each for each in get_args(Operation) if each != "push" or config.git]


def _tool(name: str, operation: Operation, config: WorkspaceConfig) -> WorkspaceTool:
    seconds = config.limits.command_seconds
    fields = {
        "workspace": name,
        "operation": operation,
        "definition": config,
        "effect": "read",
        "empty_ok": True,
        "timeout_seconds": HANDLING_SECONDS + seconds * (2 if config.setup else 1),
    }
    return WorkspaceTool.model_validate(fields | _own(name, operation, config), context=STORED)


def _own(name: str, operation: Operation, config: WorkspaceConfig) -> dict[str, Any]:
    text = {"type": "string"}
    match operation:
        case "shell":
            most = float(config.limits.command_seconds)
            optional = {
                "timeout_seconds": {
                    "type": "number",
                    "exclusiveMinimum": 0,
                    "description": f"At most, and by default, {most:g}.",
                },
                "files": {
                    "type": "array",
                    "items": _PATH,
                    "maxItems": MOST_FILES,
                    "description": "Files to hand over once the command has ended. People can "
                    "download them, and other tools can take them by the ids that you get.",
                },
            }
            command = text | {"minLength": 1, "maxLength": _LONGEST_COMMAND}
            return {
                "description": _about_the_shell(name, config),
                "summary": "Run {args.command}",
                "input_schema": object_of({"command": command}, optional),
            }
        case "read":
            return {
                "description": f"Read a file of the workspace {name}, or list a folder. "
                "A file that is not text, such as an image or a PDF, is handed over as a file.",
                "summary": "Read {args.path}",
                "input_schema": object_of({"path": _PATH}),
            }
        case "write":
            return {
                "description": f"Create or replace a file of the workspace {name}, "
                "with any folders that it needs.",
                "summary": "Write {args.path}",
                "input_schema": object_of({"path": _PATH, "content": text}),
            }
        case "edit":
            return {
                "description": f"In a file of the workspace {name}, replace `old` with `new`. "
                "`old` must be in the file exactly once, with the same spaces.",
                "summary": "Edit {args.path}",
                "input_schema": object_of(
                    {"path": _PATH, "old": text | {"minLength": 1}, "new": text}
                ),
            }
        case "push":
            message = text | {"pattern": r"\S", "maxLength": 10_000}
            return {
                "description": f"Push the files of the workspace {name}, as they are now, to a "
                "branch of its repository, as one commit. New files that .gitignore names are left "
                "out. Use a new branch, or one that you have pushed to. It never forces.",
                "summary": "Push to {args.branch}: {args.message.trim().split('\\n')[0]}",
                "input_schema": object_of(
                    {"branch": text | {"maxLength": 200}, "message": message}
                ),
                # The remote's ref says whether a lost push arrived, so sending it again is safe.
                "effect": "idempotent",
                "timeout_seconds": _PUSH_SECONDS,
            }


def _about_the_shell(name: str, config: WorkspaceConfig) -> str:
    limits, hosts = config.limits, ", ".join(config.network)
    start = "It starts with this run's files."
    if config.git:
        start = (
            f"It starts as the branch {config.git.branch}, without history. Your own git commits "
            f"are not kept, and only {name}__push sends work out."
        )
    sentences = (
        f"Run a shell command in /workspace, the folder of the workspace {name}.",
        config.description or "",
        start,
        "Files stay between calls. Processes, variables and the current folder do not, so start a "
        "server and test it in one command. This run's files are also in /files, read-only.",
        f"Only these hosts can be reached, through $HTTPS_PROXY: {hosts}."
        if hosts
        else "There is no network.",
        f"You have {limits.memory_mb:,} MB of memory and {limits.disk_mb:,} MB of disk.",
    )
    return " ".join(filter(None, sentences))
