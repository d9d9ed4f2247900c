"""A file in which objects pass between a worker and its keeper."""

import marshal
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from runs.core.workspaces.objects import Stored


def write(path: Path, stored: Iterable[Stored]) -> None:
    with path.open("wb") as file:
        for each in stored:
            add(file, each)


def add(file: BinaryIO, stored: Stored) -> None:
    file.write(marshal.dumps(tuple(stored)))


def read(path: Path) -> Iterator[Stored]:
    end = path.stat().st_size
    with path.open("rb", buffering=2**20) as file:
        while file.tell() < end:
            yield Stored(*marshal.load(file))


class Opened:
    """A spool whose objects can be read in any order."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._places = file, {}
        end = file.seek(0, 2)
        file.seek(0)
        while (place := file.tell()) < end:
            self._places[marshal.load(file)[0]] = place

    def __getitem__(self, object_id: str) -> Stored:
        self._file.seek(self._places[object_id])
        return Stored(*marshal.load(self._file))

    def read(self, ids: Iterable[str]) -> Iterator[Stored]:
        return (self[each] for each in ids)
