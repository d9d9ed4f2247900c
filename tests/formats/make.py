"""Makes the fixtures of one format version: `python -m tests.formats.make VERSION`.

Only for a version that is not released. A released set is never made again.
"""

import json
import shutil
import sys
from contextlib import closing
from pathlib import Path

from tests import conftest

# isort: split
from approvals import signing
from console.accounts.users import user_add
from console.api import api
from console.backups.taking import backup_take
from console.configuration import yaml_file
from console.stack import database
from runs.config.changes import config_export
from runs.config.document import SECTIONS
from runs.history import evidence
from runs.journal import files
from tests.support import samples, showroom
from tests.support.clients import token_of
from tests.support.flows import Flow, pays, reads
from tests.support.servers import calls, says
from tests.support.teams import Team, delegate
from tests.support.world import ADMIN, FINANCE, OPERATOR, PAY, READ, SHOP_TOKEN, World, pay

TASK = {"input": {"text": "Grüße"}}


def make(folder, world):
    # Journals name their worker, which is otherwise named after its machine.
    world.worker.leases.name = "worker"
    for actor in (ADMIN, OPERATOR, *FINANCE[:2]):
        user_add(ADMIN, actor.name, actor.role, actor.groups)
    showroom.configure(world, "Sample")
    world.tool("pay", unique="args.cents", settle_seconds=0.01)
    hook = {"agent": "agent", "auth": "bearer", "secret": "${secret:shop}"}
    yearly = {"agent": "agent", "cron": "0 2 1 1 *", "input": "{'text': time}"}
    world.configure(triggers={"hook": hook, "yearly": yearly})

    picture = files.file_upload(OPERATOR, "picture.png", samples.image((40, 20)))
    finished = world.run(calls(READ), calls(pay(900)), says("Paid."), files=[picture.id], **TASK)
    for voter in FINANCE[:2]:
        world.decide(finished, "approve", voter, reason="Checked.")
    world.work(finished)
    waiting = world.run(calls(PAY), **TASK)
    team = Team(world)
    team.plays("boss", calls(delegate(TASK["input"])))
    team.plays("agent", calls(READ))
    delegated = team.run()
    flow = Flow(world)
    each = {"after": "look", "for_each": "[{'text': 'a'}]", "agent": "agent"}
    flow.has(look=reads(), each=each, pay=pays(20, after="each"))
    flow.run()
    runs = {"finished": finished, "waiting": waiting, "delegated": delegated, "flow": flow.root}

    showroom.add_mail_and_notes(world, "Sample")
    showroom.add_the_morning_after(world, "Sample")
    coder = {"model": "model", "instructions": "Code.", "tools": ["code__*"]}
    world.configure(workspaces={"code": {}}, agents={"coder": coder})
    writes = calls(("code__write", {"path": "a.txt", "content": "Grüße"}))
    coded = world.run(writes, says("Written."), agent="coder")

    configuration = config_export()
    assert all(configuration.get(section) for section in SECTIONS)
    (folder / "configuration.yaml").write_text(yaml_file.dump(configuration), "utf-8")
    with (folder / "export.jsonl").open("wb") as export:
        evidence.export(ADMIN, finished.id, export.write)
    described = json.dumps(api.get_openapi_schema(), separators=(",", ":"))
    (folder / "openapi.json").write_text(described + "\n")
    facts = {
        "public_key": [*signing.public_keys().values()][-1],
        "token": token_of(ADMIN),
        "secrets": {"shop": SHOP_TOKEN},
        "file": picture.id,
        "coded": str(coded.id),
        "runs": {name: str(run.id) for name, run in runs.items()},
    }
    (folder / "facts.json").write_text(json.dumps(facts, indent=1) + "\n")
    backup_take(folder / "backup.zip")


if __name__ == "__main__":
    try:
        if len(sys.argv) != 2 or not sys.argv[1].isdecimal():
            sys.exit(__doc__)
        folder = Path(__file__).with_name(f"v{sys.argv[1]}")
        if folder.exists():
            sys.exit(f"{folder} exists. If that version is not released, remove it first.")
        (draft := Path(conftest.HOME, "draft")).mkdir()
        with database.ready(), closing(World()) as world:
            make(draft, world)
        shutil.move(draft, folder)
    finally:
        conftest.pytest_unconfigure()
