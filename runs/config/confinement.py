"""What a confined program may reach: a server's `confine`, and the same keys of a workspace."""

from typing import Annotated

from pydantic import AfterValidator

from runs.config.fields import Strict, Text
from runs.core.workspaces import hosts

_THE_SANDBOXS_OWN = ("proc", "sys", "dev")


def _a_host(target: str) -> str:
    hosts.split(target)
    return target


def _a_folder(path: str) -> str:
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if not path.startswith("/") or ".." in parts:
        raise ValueError("must be a whole path, as in /srv/reports")
    if not parts or parts[0] in _THE_SANDBOXS_OWN:
        raise ValueError("would open the whole machine; name the folders that are needed")
    return path


Hosts = tuple[Annotated[str, AfterValidator(_a_host)], ...]
Folders = tuple[Annotated[Text, AfterValidator(_a_folder)], ...]


class ConfineConfig(Strict):
    read: Folders = ()
    write: Folders = ()
    network: Hosts = ()
