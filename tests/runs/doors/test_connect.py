"""An admin connects a hosted MCP server, and runs wait when its access ends."""

from urllib.parse import parse_qs, urlsplit

import httpx2
import pytest
from django.conf import settings
from mcp.shared.auth import OAuthClientInformationFull

from approvals.models import Request
from console.backups.key_rotation import key_rotate
from runs.config import catalog
from runs.config.changes import config_export
from runs.config.problems import InvalidDocument
from runs.doors import servers
from runs.models import OAuthToken, Server
from tests.support.clients import signed_in
from tests.support.hosted_mcp import HostedMcp
from tests.support.pages import HTMX, words
from tests.support.servers import Answer, calls
from tests.support.waiting import until
from tests.support.world import ADMIN

pytestmark = pytest.mark.slow
ADD = "notes__add_page", {"title": "Plan"}
CONNECT = "/settings/servers/notes/connect"


@pytest.fixture
def hosted(world, request):
    server = HostedMcp(getattr(request, "param", True))
    definition = {"url": server.url, "oauth": "connect", "tools": {"add_page": {}}}
    world.configure(servers={"notes": definition}, agents={"agent": {"tools": ["notes__*"]}})
    world.rule("all", "allow", ["notes__*"])
    yield server
    servers.close_all()
    server.close()


def way_back(admin, **client):
    """Presses Connect, and returns where the server's sign-in sends the browser."""
    there = admin.post(CONNECT, client, headers=HTMX)["HX-Redirect"]
    back = urlsplit(httpx2.get(there, trust_env=False).headers["location"])
    return f"{back.path}?{back.query}"


def connect(**client):
    admin = signed_in(ADMIN)
    assert admin.get(way_back(admin, **client))["Location"] == "/settings/servers/notes"
    servers.check("notes")


def test_connect_registers_signs_in_with_pkce_and_stores_tokens_encrypted(world, hosted):
    servers.check("notes")
    assert "not connected" in Server.objects.get().error
    there = signed_in(ADMIN).post(CONNECT, headers=HTMX)["HX-Redirect"]
    asked = parse_qs(urlsplit(there).query)
    assert (asked["resource"], asked["code_challenge_method"]) == ([hosted.url], ["S256"])
    connect()
    assert world.run(calls(ADD)).state == "succeeded" and hosted.pages == ["Plan"]
    (token,) = hosted.access
    assert (
        token not in str(list(OAuthToken.objects.values()))
        and catalog.current().redact(token) != token
    )
    assert config_export()["servers"]["notes"]["oauth"] == "connect"
    assert "that ada signed in with" in words(signed_in(ADMIN).get("/settings/servers/notes"))


def test_a_refused_token_is_renewed_once_for_all_runs_also_after_a_key_rotation(world, hosted):
    connect()
    key_rotate(ADMIN)
    hosted.access.clear()
    world.model.plays(calls(ADD))
    runs = [world.start() for _ in range(4)]
    for advancing in [world.advance(run) for run in runs]:
        advancing.result()
    assert [world.work(run).state for run in runs] == ["succeeded"] * 4
    assert len(hosted.pages) == 4 and len(hosted.access) == 1


def test_when_access_ends_runs_wait_and_an_admin_is_asked_to_reconnect(world, hosted):
    connect()
    hosted.access.clear(), hosted.refresh.clear()
    world.model.plays(calls(ADD))
    run = world.start()
    until(lambda: world.work_on_all() or world.standing(run) == ("waiting", "not_connected"))
    notice = Request.objects.get(state="pending")
    card = words(signed_in(ADMIN).get(f"/inbox/{notice.id}"))
    assert (
        "1 run is waiting" in card and "Open notes in Settings" in card and "invalid_grant" in card
    )
    connect()
    assert world.work(run).state == "succeeded" and hosted.pages == ["Plan"]
    assert not Request.objects.filter(state="pending").exists()


def test_another_address_or_a_disconnect_gets_no_token(world, hosted):
    connect()
    world.configure(servers={"notes": {"url": f"{world.service.url}/mcp"}})
    servers.check("notes")
    assert world.service.arrivals == [] and catalog.current().awaits_connecting("notes")
    world.configure(servers={"notes": {"url": hosted.url}})
    assert not catalog.current().awaits_connecting("notes")
    signed_in(ADMIN).post("/settings/servers/notes/disconnect")
    assert catalog.current().awaits_connecting("notes")


def test_a_way_back_works_once_in_its_own_browser_from_its_own_issuer(world, hosted):
    admin = signed_in(ADMIN)
    assert "not started here" in signed_in(ADMIN).get(way_back(admin)).text
    assert "not started here" in admin.get(way_back(admin).replace("state=", "state=x")).text
    assert (
        "another OAuth server"
        in admin.get(way_back(admin).replace("iss=", "iss=x"), follow=True).text
    )
    hosted.consents = False
    assert "was cancelled" in admin.get(back := way_back(admin), follow=True).text
    assert "not started here" in admin.get(back).text
    assert catalog.current().awaits_connecting("notes") and not hosted.access


@pytest.mark.parametrize("hosted", [False], indirect=True)
def test_a_server_that_registers_nobody_takes_a_client_of_the_admins(world, hosted):
    back = f"{settings.LINK_BASE}/settings/connected"
    assert back in signed_in(ADMIN).post(CONNECT, headers=HTMX).text
    client = {"client_id": "ours", "client_secret": "${secret:shop}"}
    hosted.clients["ours"] = OAuthClientInformationFull(
        **client,
        redirect_uris=[back],
        scope="pages",
        token_endpoint_auth_method="client_secret_basic",
    )
    connect(**client)
    hosted.access.clear()
    assert world.run(calls(ADD)).state == "succeeded"


@pytest.mark.parametrize(
    ("guarded", "about", "why"),
    [
        ({"resource": "https://bank.example/mcp"}, {}, "not its own address"),
        ({}, {"issuer": "https://else.example"}, "calls itself"),
        ({}, {"code_challenge_methods_supported": ["plain"]}, "PKCE"),
        ({}, {"authorization_endpoint": "javascript:alert(1)"}, "not a public https address"),
        ({}, {"token_endpoint": None}, "does not say where"),
    ],
)
def test_what_a_server_says_of_its_sign_in_is_checked(world, guarded, about, why):
    url = world.service.url
    world.configure(servers={"notes": {"url": f"{url}/mcp", "oauth": "connect"}})
    usual = {"issuer": url, "authorization_endpoint": url, "token_endpoint": url}
    usual["code_challenge_methods_supported"] = ["S256"]
    guarded = {"resource": f"{url}/mcp", "authorization_servers": [url]} | guarded
    world.service.answers("/.well-known/oauth-protected-resource/mcp", Answer(200, guarded))
    world.service.answers("/.well-known/oauth-authorization-server", Answer(200, usual | about))
    assert why in signed_in(ADMIN).post(CONNECT, headers=HTMX).text


def test_oauth_is_connect_or_a_client(world):
    with pytest.raises(InvalidDocument, match="oauth must be `connect`"):
        world.configure(servers={"notes": {"url": "https://notes.example", "oauth": "yes"}})
    with pytest.raises(InvalidDocument, match=r"servers\.notes\.oauth\.client_id"):
        world.configure(servers={"notes": {"oauth": {"token_url": "https://notes.example"}}})
