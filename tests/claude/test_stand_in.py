import socket
import struct
import urllib.request

from abkit.claude.stand_in import Reply, StandIn


def test_a_client_that_is_killed_leaves_no_traceback(capsys):
    with StandIn(lambda _: Reply("Hello")) as stand_in:
        with socket.create_connection(("127.0.0.1", stand_in.port)) as client:
            client.sendall(b"POST /v1/mess")
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))  # close with a reset
        url = f"http://127.0.0.1:{stand_in.port}/v1/messages"
        body = b'{"model": "claude-sonnet-4-5", "messages": [{"role": "user", "content": "Hi"}]}'
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, body) as answer:
            assert b"Hello" in answer.read()
    assert capsys.readouterr().err == ""
