"""The hosts that a command may reach. Every listener here is the test's own, on loopback."""

import pytest

from runs.actions import steering
from runs.core.format import entries as e
from runs.core.workspaces import hosts
from tests.support.servers import Answer, Service
from tests.support.waiting import until
from tests.support.workspaces import a_sleep, give_a_workspace, processes_of, steps, told
from tests.support.world import OPERATOR


def fetch(url):
    code = f"import urllib.request as u; print(u.urlopen('{url}').read())"
    return f'python3 -c "{code}" 2>&1 | tail -n 1'


def connections(world, run):
    made = (c for each in world.entries(run, e.CallReceipt) for c in each.workspace.connections)
    return list(made)


@pytest.mark.slow
def test_only_a_listed_host_and_port_is_reached_and_each_try_is_journaled(world, user):
    listed, other = world.service, Service()
    listed.answers("/a", Answer(body=b"hello"))
    give_a_workspace(world, network=[f"127.0.0.1:{listed.port}"])
    tunnel = (
        "import http.client as h; c = h.HTTPConnection('127.0.0.1', 3128); "
        f"c.set_tunnel('127.0.0.1', {listed.port}); c.request('GET', '/a'); "
        "print(c.getresponse().read())"
    )
    around = f"no_proxy='*' {fetch(f'{listed.url}/a')}"
    run = world.run(
        *steps(fetch(f"{listed.url}/a"), f'python3 -c "{tunnel}"', fetch(other.url), around)
    )
    plain, tunnelled, refused, direct = told(world, run)
    assert "b'hello'" in plain and "b'hello'" in tunnelled
    assert "403" in refused and "It is not listed" in refused and "refused" in direct
    assert (len(listed.arrivals), other.arrivals) == (2, [])
    assert [
        (c.port, bool(c.refused), c.sent > 0, c.received > 0) for c in connections(world, run)
    ] == [
        *[(listed.port, False, True, True)] * 2,
        (other.port, True, False, False),
    ]
    other.stop()


def test_a_listed_name_with_a_private_address_needs_that_address_listed_too(world):
    name, address = (f"{host}:{world.service.port}" for host in ("localhost", "127.0.0.1"))
    give_a_workspace(world, network=[name])
    run = world.run(*steps(fetch(f"http://{name}/a")))
    assert "private" in connections(world, run)[0].refused and not world.service.arrivals
    give_a_workspace(world, network=[name, address])
    world.run(*steps(fetch(f"http://{name}/a")))
    assert len(world.service.arrivals) == 1


def test_a_commands_own_server_is_reached_although_the_machines_loopback_is_listed(world):
    give_a_workspace(world, network=[f"127.0.0.1:{world.service.port}"])
    serve = "echo -n own >a; python3 -m http.server 8000 >/dev/null 2>&1 &"
    ask = f"until {fetch('http://localhost:8000/a')} | grep own; do sleep 0.02; done"
    assert told(world, world.run(*steps(f"{serve} {ask}")))[0].startswith("b'own'")


def test_a_cancel_keeps_what_a_command_printed_and_where_it_connected(world):
    give_a_workspace(world, network=[f"127.0.0.1:{world.service.port}"])
    sleep = a_sleep()
    world.model.plays(*steps(f"echo so far; {fetch(world.service.url)}; {sleep}"))
    advancing = world.advance(run := world.start())
    until(lambda: processes_of(sleep))
    steering.run_cancel(OPERATOR, run.id)
    advancing.result()
    (cut,) = until(lambda: world.entries(run, e.CommandCutOff))
    assert (cut.text[:7], cut.connections[0].port) == ("so far\n", world.service.port)
    assert world.fresh(run).state == "cancelled"


def test_a_rule_can_see_whether_a_workspace_has_a_network(world):
    give_a_workspace(world)
    world.rule("online", "ask", ["repo__shell"], when="size(workspace.network) > 0")
    assert world.run(*steps("true")).state == "succeeded"
    give_a_workspace(world, network=["packages.example:443"])
    assert world.run(*steps("true")).state == "needs_human"


@pytest.mark.parametrize(
    ("target", "is_listed"),
    [
        *(("Packages.Example.:443", True), ("a.b.cdn.example:443", True), ("[::1]:80", True)),
        *(("packages.example:80", False), ("xpackages.example:443", False)),
        *(("cdn.example:443", False), ("xcdn.example:443", False)),
    ],
)
def test_a_host_is_listed_by_its_whole_name_and_port(target, is_listed):
    listed = ["packages.example:443", "*.cdn.example:443", "[0::1]:80"]
    assert hosts.is_listed(listed, *hosts.split(target)) is is_listed


def test_only_public_addresses_are_permitted_however_they_are_spelled():
    private = ["10.1.2.3", "127.0.0.1", "0.0.0.0", "169.254.1.1", "100.64.0.1", "224.0.0.1", "::1"]
    private += ["fd00::1", "fe80::1%lo", "::ffff:10.1.2.3", "64:ff9b::a01:203", "2002:a01:203::"]
    found = hosts.permitted(["10.9.9.9:443"], [*private, "10.9.9.9", "11.0.0.1"], 443)
    assert found == ["10.9.9.9", "11.0.0.1"]
