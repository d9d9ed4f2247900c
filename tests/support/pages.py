"""Reading pages and filling in their forms, without a browser."""

import asyncio
import html
import re
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from html.parser import HTMLParser

HTMX = {"HX-Request": "true"}


def text_of(response):
    async def streamed():
        return b"".join([chunk async for chunk in response.streaming_content]).decode()

    if response.streaming:
        # Playwright may have an event loop in this thread.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, streamed()).result()
    return response.content.decode(errors="replace")


def words(response):
    return " ".join(html.unescape(re.sub("<[^>]+>", " ", response.text)).split())


def crawl(client, *starts, query=None):
    """Every address that these pages lead to, with its answer. Filters of a list are left out."""
    seen, waiting = {}, set(starts)
    while waiting:
        path = waiting.pop()
        client.head(path)
        seen[path] = response = client.get(path, query)
        assert response.status_code in (200, 302, 405), path
        response.body = text_of(response)
        found = re.findall(r'(?:href|action|hx-get|hx-post)="(/(?!static)[^"#]*)', response.body)
        found = (f.partition("?")[0] if "/settings/" not in f else html.unescape(f) for f in found)
        waiting |= set(found) - seen.keys()
    return seen


class Form(HTMLParser):
    """What a browser would post from a settings page's editor, if nobody touched it."""

    def __init__(self, client, path):
        super().__init__()
        self.client, self.values, self.action = client, defaultdict(list), None
        self._is_inside, self._open = False, None
        self.feed(re.sub("<template>.*?</template>", "", client.get(path).text, flags=re.S))

    def set(self, changes):
        self.values |= {k: v if isinstance(v, list) else [v] for k, v in changes.items()}
        return self

    def post(self):
        return self.client.post(self.action, self.values, headers=HTMX)

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        if tag == "form" and "editor" in given.get("class", ""):
            self._is_inside, self.action = True, given["hx-post"]
        elif not self._is_inside:
            return
        elif tag == "input" and given.get("type") == "checkbox":
            self.values[given["name"]] += [given.get("value", "on")] * ("checked" in given)
        elif tag == "input":
            self.values[given["name"]].append(re.sub("[\r\n]", "", given.get("value", "")))
        elif tag in ("select", "textarea"):
            self._open, self._is_first = (tag, self.values[given["name"]]), True
            self._open[1].append("")
        elif tag == "option" and self._open:
            self._is_chosen, self._is_first = self._is_first or "selected" in given, False
            if self._is_chosen:
                self._open[1][-1] = given.get("value")

    def handle_data(self, data):
        if self._open and self._open[0] == "textarea":
            self._open[1][-1] = re.sub("\r\n?|\n", "\r\n", data.removeprefix("\n"))
        elif self._open and self._open[1][-1] is None:
            self._open[1][-1] = data

    def handle_endtag(self, tag):
        self._is_inside &= tag != "form"
        self._open = None if tag in ("select", "textarea") else self._open
