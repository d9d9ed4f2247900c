from contextlib import closing

import httpx2
import pytest

from loopwarden_client import Client
from tests.support.clients import token_of
from tests.support.servers import Listening
from tests.support.world import SERVICE


class Line(Listening):
    """A proxy before the console, which hangs up in place of each answer that `loses` picks."""

    def __init__(self, url):
        super().__init__()
        self.paths, self.loses = [], lambda path: False
        self._http = httpx2.Client(base_url=url, timeout=60, trust_env=False)

    def serve(self, handler):
        path = handler.path.partition("?")[0]
        self.paths.append(path)
        headers, body = dict(handler.headers), handler.read_body()
        reply = self._http.request(handler.command, handler.path, headers=headers, content=body)
        if self.loses(path):
            return handler.hang_up()
        return handler.answer(reply.status_code, reply.json())

    def loses_the_first_answer_to(self, *endings):
        self.loses = lambda path: path.endswith(endings) and self.paths.count(path) == 1

    def close(self):
        self.stop()
        self._http.close()


@pytest.fixture
def client(world, web):
    world.keep_working()
    with Client(web.url, token_of(SERVICE)) as client:
        yield client


@pytest.fixture
def line(world, web):
    world.keep_working()
    with closing(Line(web.url)) as line, Client(line.url, token_of(SERVICE)) as line.client:
        yield line
