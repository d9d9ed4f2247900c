"""One attempt of a mailbox's `send` or `reply`. The mail is complete before anyone is asked."""

import asyncio
from dataclasses import asdict
from functools import partial
from typing import Any

from runs.adapters.mail import imap, smtp
from runs.adapters.mail.sign_in import Credential, MailTrouble, tls
from runs.config.http import OAuthConfig
from runs.config.mailbox_tools import MailTool
from runs.config.tool import Tool
from runs.core.format.request_keys import MAIL
from runs.core.mail import addresses, writing
from runs.core.mail.writing import Outgoing
from runs.core.state.call_state import Call
from runs.core.tools.http_requests import CannotRender
from runs.core.tools.responses import SHARE_OF_DEADLINE, Ending, Response
from runs.core.tools.run_values import RunValues
from runs.core.values import jsontext
from runs.core.values.fast_replace import replace
from runs.core.values.sentences import roughly
from runs.doors import mailboxes
from runs.doors.tool_kinds.base import Attempt
from runs.execution import mail_threads
from runs.execution.context import RunContext
from runs.system import blocking

# Few servers take more, once it is encoded.
MOST_BYTES_OF_FILES = 25 * 2**20


class MailAttempt(Attempt):
    tool: MailTool

    @staticmethod
    def render(
        tool: Tool, arguments: dict[str, Any], key: str | None, values: RunValues
    ) -> dict[str, Any]:
        assert isinstance(tool, MailTool)
        return {} if tool.only_waits else {"server": tool.definition.smtp}

    @staticmethod
    def from_the_run(
        run: RunContext, call: Call, tool: Tool, arguments: dict[str, Any]
    ) -> dict[str, Any]:
        assert isinstance(tool, MailTool)
        if tool.only_waits:
            return {}
        attached = filter(None, map(run.file, arguments.get("files", ())))
        if sum(file.size for file in attached) > MOST_BYTES_OF_FILES:
            raise CannotRender(f"its files have over {MOST_BYTES_OF_FILES // 2**20} MB together")
        sender = addresses.parse(tool.definition.address)
        message_id = f"<{jsontext.digest(call.key)[:32]}@{sender.domain}>"
        # The first time stays, so that judging the call again gives the same mail.
        at = (call.admitted.request or {}).get(MAIL, {}).get("at") or run.writer.now() // 1000
        is_a_reply = tool.operation == "reply"
        own = _of_a_reply(run, tool, arguments) if is_a_reply else _of_a_new_thread(arguments)
        fields: dict[str, Any] = {"thread": writing.thread_named_by(message_id)} | own
        mail = Outgoing(str(sender), text=arguments["text"], message_id=message_id, at=at, **fields)
        return {MAIL: asdict(mail)}

    @staticmethod
    def headline(request: dict[str, Any], arguments: dict[str, Any]) -> str:
        if not (mail := request.get(MAIL)):
            return f"Wait up to {roughly(int(arguments['seconds']))} for an answer"
        first, *others = Outgoing(**mail).recipients
        return f"Mail to {first}{f' and {len(others)} more' * bool(others)}: {mail['subject']}"

    @staticmethod
    def why_ask(call: Call, tool: Tool, request: dict[str, Any]) -> str:
        assert isinstance(tool, MailTool)
        # A person who has approved it has seen to whom it goes.
        if tool.only_waits or call.approval.consent:
            return ""
        mail = Outgoing(**request[MAIL])
        return mail_threads.why_it_may_loop(tool.mailbox, mail, tool.definition.max_unasked)

    @property
    def oauth(self) -> OAuthConfig | None:
        return self.tool.definition.oauth

    def prepare(self) -> None:
        self._mail = Outgoing(**self.request[MAIL])
        mail_threads.record_ours(self.tool.mailbox, self.run.writer.run_id, self._mail)
        super().prepare()
        self._message = self._mail.as_bytes(self.files.values())
        tls()

    async def send(self) -> Response:
        mailbox, mail = self.tool.definition, self._mail
        credential = mailboxes.credential_of(self.run.catalog, mailbox, self.token)
        envelope = addresses.parse(mail.sender).addr_spec, mail.recipients
        seconds = self.seconds_left * SHARE_OF_DEADLINE
        response = await smtp.send(
            mailbox.server("smtp"), credential, envelope, self._message, seconds, self.may_send
        )
        if response.ending is not Ending.OK:
            return response
        sent = {"to": mail.recipients, "message_id": mail.message_id, "thread": mail.thread}
        body = jsontext.dumps(sent | {"server_said": response.body})
        return replace(response, body=body, note=await self._file_a_copy(credential))

    async def _file_a_copy(self, credential: Credential) -> str:
        """Put the mail in the `sent_folder`, if there is one. Returns a note if that fails."""
        mailbox = self.tool.definition
        if not mailbox.sent_folder:
            return ""
        filing = partial(imap.file_away, mailbox.server("imap"), credential, mailbox.sent_folder)
        try:
            async with asyncio.timeout(min(10, self.seconds_left / 2)):
                await blocking.in_a_thread(blocking.FOR_MOVES, filing, self._message)
        except (MailTrouble, TimeoutError) as error:
            return f"[It was sent, but no copy is in {mailbox.sent_folder}. {error}]"
        return ""


def _of_a_new_thread(arguments: dict[str, Any]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name in ("to", "cc", "subject"):
        given = arguments.get(name, [])
        try:
            if name == "subject":
                fields[name] = writing.check_subject(given)
            else:
                listed = [given] if isinstance(given, str) else given
                fields[name] = [str(addresses.parse(each)) for each in listed]
        except ValueError as error:
            raise CannotRender(f"`{name}` {error}") from None
    if not fields["to"]:
        raise CannotRender("`to` has no address")
    return fields


def _of_a_reply(run: RunContext, tool: MailTool, arguments: dict[str, Any]) -> dict[str, Any]:
    thread, last = mail_threads.to_answer(run, tool.mailbox, arguments.get("thread"))
    copied = last.others if arguments.get("all") else []
    try:
        to, cc = ([str(addresses.parse(at)) for at in people] for people in (last.to, copied))
    except ValueError as error:
        raise CannotRender(f"each recipient of a reply {error}") from None
    return {
        "to": to,
        "cc": cc,
        "subject": writing.subject_of_a_reply(last.subject),
        "thread": thread,
        "references": last.references,
        "instead_of": last.sender * (last.to != [last.sender]),
    }
