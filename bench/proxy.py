"""deploy/nginx.conf, run by a real nginx on loopback with a self-signed certificate.

    .venv/bin/python -m bench.proxy

It needs nginx, openssl and redis-server.
"""

import json
import ssl
import subprocess
import time
import uuid

import httpx2
from websockets.sync.client import connect

from bench.checks import check, judged
from bench.fleet import PASSWORD, START_SECONDS, Fleet, example, fleet, program, submit
from tests.support.processes import free_port, is_listening
from tests.support.servers import Gate, Model, paused, says
from tests.support.waiting import until


def start_nginx(machines: Fleet, port: int, web_port: int) -> ssl.SSLContext:
    folder = machines.folder
    make = "openssl req -x509 -newkey rsa:2048 -nodes -keyout privkey.pem -out fullchain.pem"
    make += " -subj /CN=127.0.0.1 -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(make.split(), cwd=folder, check=True, capture_output=True)
    changes = {
        "127.0.0.1:8000": f"127.0.0.1:{web_port}",
        "listen 80": f"listen 127.0.0.1:{free_port()}",
        "listen 443": f"listen 127.0.0.1:{port}",
        "/etc/ssl/loopwarden": folder,
        "/var/log/nginx": folder,
    }
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    own = "".join(f"{kind}_temp_path {kind};" for kind in kinds) + "access_log off;"
    site = example("nginx.conf", changes)
    whole = f"daemon off; pid nginx.pid; events {{}} http {{ {own}\n{site} }}"
    (folder / "nginx.conf").write_text(whole)
    machines.serve(port, program("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr")
    return ssl.create_default_context(cafile=folder / "fullchain.pem")


def try_it(machines: Fleet) -> None:
    port, web_port, model, gate = free_port(), free_port(), Model(), Gate()
    url = machines.variables["LOOPWARDEN_URL"] = f"https://127.0.0.1:{port}"
    machines.start("web", "--port", web_port)
    machines.start("worker")
    machines.apply(
        {
            "models": {"model": {"id": "claude-sonnet-5-6", "base_url": model.url}},
            "agents": {"clerk": {"model": "model", "instructions": "Help."}},
        }
    )
    link = machines.command("adduser", "ada", "--role", "admin").split()[-1]
    token = {"Authorization": f"Bearer {machines.command('token', 'ada')}"}
    until(lambda: is_listening(web_port) and machines.rows("TABLE runs_worker"), START_SECONDS)
    trust = start_nginx(machines, port, web_port)
    http = httpx2.Client(verify=trust, timeout=60, trust_env=False)

    submit(http, link, password1=PASSWORD, password2=PASSWORD)
    http.cookies.clear()
    given = submit(http, f"{url}/login", login="ada", password=PASSWORD).headers["set-cookie"]
    status = http.get(f"{url}/runs").status_code
    check("Signing in works, with secure cookies", status == 200 and "Secure" in given, status)
    logged = (machines.folder / "loopwarden.log").read_text()
    check("The password link is not logged", "/login" in logged and "/welcome/" not in logged)

    model.plays(paused(says("Word by word, this is written."), gate))
    cookie = {"Cookie": f"loopwarden_signin={http.cookies['loopwarden_signin']}"}
    feed_url = f"wss://127.0.0.1:{port}/ws/feed"
    message = {"id": "1", "role": "user", "content": "Hello."}
    asked = {"threadId": "1", "runId": str(uuid.uuid4()), "messages": [message]}
    asked |= {"state": {}, "tools": [], "context": [], "forwardedProps": {}}
    with (
        connect(feed_url, ssl=trust, origin=url, additional_headers=cookie, proxy=None) as feed,
        http.stream("POST", f"{url}/agui/clerk", json=asked, headers=token) as stream,
    ):
        lines = stream.iter_lines()
        gate.wait()
        began = time.monotonic()
        has_words = any("TEXT_MESSAGE_CONTENT" in line for line in lines)
        # The model holds the rest for a minute.
        is_early = time.monotonic() - began < 30
        gate.open()
        has_end = any("RUN_FINISHED" in line for line in lines)
        check("A stream passes while it is being written", has_words and is_early and has_end)
        while (name := json.loads(feed.recv(30))["name"]) == "loopwarden.resync":
            pass
        check("A WebSocket passes, with the sign-in's cookie", name == "loopwarden.run_changed")

    file = {"file": ("large.bin", bytes(31 * 2**20))}
    status = http.post(f"{url}/api/v1/files", files=file, headers=token).status_code
    check("An upload of 31 MB passes", status == 201, status)
    refusal = http.post(f"{url}/api/v1/runs", content=bytes(3 * 2**20), headers=token)
    is_ours = refusal.status_code == 413 and "too_large" in refusal.text
    check("A body over its path's limit gets Loopwarden's answer", is_ours, refusal.status_code)


def main() -> None:
    with judged(seconds=600), fleet() as machines:
        try_it(machines)


if __name__ == "__main__":
    main()
