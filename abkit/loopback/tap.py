"""Pass HTTP requests on to a port of the loopback interface, and keep those that ask for a message."""

import contextlib
import json
from http.client import HTTPConnection, HTTPException

from abkit.loopback.server import Conversation, Handler, Server

_OF_ONE_CONNECTION = ("connection", "content-length", "transfer-encoding", "keep-alive", "host")


class Tap(Server):
    """Stands in front of a proxy, to see what the CLI sent before the proxy changed it."""

    def __init__(self, target_port: int) -> None:
        self.target_port = target_port
        self.requests: list[Conversation] = []
        super().__init__(_Relay)


class _Relay(Handler):
    owner: Tap

    def do_POST(self) -> None:
        """Pass one request on, and its answer back."""
        with contextlib.suppress(OSError, HTTPException, ValueError):  # the CLI then sees a broken connection
            body = self.read_body()
            if self.asks_for_message:
                self.owner.requests.append(Conversation(json.loads(body)))
            with contextlib.closing(HTTPConnection("127.0.0.1", self.owner.target_port)) as target:
                target.request(self.command, self.path, body, _end_to_end(self.headers.items()))
                answer = target.getresponse()
                self.answer(answer.status, _end_to_end(answer.getheaders()), answer.read())

    do_GET = do_HEAD = do_POST


def _end_to_end(headers: list[tuple[str, str]]) -> dict[str, str]:
    return {name: value for name, value in headers if name.lower() not in _OF_ONE_CONNECTION}
