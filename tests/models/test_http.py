"""How responses are framed, on a server that writes the bytes of a test."""

import asyncio
import contextlib
import socket
import struct

import pytest

from tests.models.paced import TEXT, WORDS, unwatched
from tests.models.wire import delta, prompt
from tests.support.model import frames

BODY = b"".join(frames(delta(content="fine"), delta("stop"), "[DONE]"))
OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"transfer-encoding: chunked\r\n\r\n"
SIZED = OK + b"content-length: %d\r\n\r\n%s" % (len(BODY), BODY)
CLOSE, RESET = "close", "reset"


def chunk(data, after_size=b""):
    return b"%x%s\r\n%s\r\n" % (len(data), after_size, data)


@pytest.fixture(params=["http", "https"])
def raw(request, drivers, tls, tmp_path, monkeypatch):
    """Gives a driver whose every request gets these parts, and the heads of the requests on each connection."""
    runner, scheme = drivers().runner, request.param
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert.pem"))
    with contextlib.ExitStack() as servers:

        def make(*parts, reads_body=True, **settings):
            connections = []

            async def serve(reader, writer):
                connections.append(heads := [])
                with contextlib.closing(writer), contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
                    while True:
                        heads.append(head := await reader.readuntil(b"\r\n\r\n"))
                        if reads_body:
                            await reader.readexactly(int(head.split(b"content-length: ")[1].split()[0]))
                        for part in parts:
                            if part is RESET:
                                linger = struct.pack("ii", 1, 0)
                                writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
                                writer.transport.abort()
                            if part in (CLOSE, RESET):
                                return
                            writer.write(part)
                            await asyncio.sleep(0.001)
                        if not reads_body:
                            await asyncio.Event().wait()

            server = runner.run(asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls if scheme == "https" else None))
            servers.callback(server.close)
            url = f"{scheme}://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
            return drivers(base_url=url, **settings), connections

        yield make


KEPT_OPEN = {
    "a length": [SIZED],
    "a byte at a time": [bytes([byte]) for byte in CHUNKED + chunk(BODY) + chunk(b"")],
    "extensions and trailers": [CHUNKED, chunk(BODY, b";a=b"), b"0\r\ncontent-encoding: br\r\n\r\n"],
    "spaces after a size": [CHUNKED, chunk(BODY, b"  "), chunk(b"")],
    "interim responses": [b"HTTP/1.1 103 Early Hints\r\ncontent-encoding: br\r\n\r\n", SIZED],
    "bare line feeds": [b"HTTP/1.1 200 OK\ncontent-length: %d\n\n%s" % (len(BODY), BODY)],
    "more than waits at once": [CHUNKED + chunk(b": wait\n\n" * 200_000) + chunk(BODY) + chunk(b"")],
}
NOT_REUSED = {
    "a body that ends with its connection": [b"HTTP/1.0 200 OK\r\n\r\n", BODY, CLOSE],
    "such a body with no real encoding": [OK + b"transfer-encoding: identity\r\n\r\n", BODY[:-14], CLOSE],
    "a server that will close": [SIZED.replace(OK, OK + b"connection: close\r\n")],
    "a second response that nobody asked for": [SIZED + SIZED.replace(b"fine", b"late")],
}


@pytest.mark.parametrize("case", [*KEPT_OPEN, *NOT_REUSED])
def test_a_sound_response_is_read_and_its_connection_is_reused_only_where_that_is_safe(raw, case):
    driver, connections = raw(*(KEPT_OPEN | NOT_REUSED)[case])
    assert [driver.reply().text for _ in range(2)] == ["fine"] * 2
    assert len(connections) == (1 if case in KEPT_OPEN else 2)


BROKEN = {
    "not HTTP": ([b"SSH-2.0-OpenSSH\r\n"], "not valid HTTP"),
    "an upgrade": ([b"HTTP/1.1 101 Switching\r\nconnection: upgrade\r\nupgrade: x\r\n\r\n"], "not valid HTTP"),
    "endless headers": ([OK, b"a: b\r\n" * 100_000], "too long"),
    "endless trailers": ([CHUNKED, b"0\r\n", b"a: b\r\n" * 100_000], "too much between"),
    "no response": ([CLOSE], "disconnected"),
    "less than its length": ([SIZED[: -len(BODY) + 10], CLOSE], "disconnected"),
}


@pytest.mark.parametrize("case", BROKEN)
def test_a_broken_response_is_a_transient_failure_that_says_why(raw, case):
    parts, words = BROKEN[case]
    error = raw(*parts)[0].error("unused")
    assert error.transient and words in error.message


@pytest.mark.parametrize("ending", [CLOSE, RESET])
def test_a_connection_that_ends_during_a_rest_loses_none_of_the_text_before_it(raw, ending):
    driver, _ = raw(CHUNKED, *(chunk(*frames(delta(content=word))) for word in WORDS), ending)
    assert driver.error("unused", bulk_reads=unwatched()).is_cut_off
    assert driver.draft.text == TEXT


def test_a_refusal_that_comes_before_the_request_is_sent_whole_leaves_no_connection_to_reuse(raw):
    driver, connections = raw(b"HTTP/1.1 413 Too Large\r\ncontent-length: 0\r\n\r\n", reads_body=False)
    for _ in range(2):
        assert driver.error("unused", asked=prompt("x" * 30_000_000)).status == 413
    assert len(connections) == 2


def test_the_config_may_set_the_host_and_cannot_change_how_a_request_is_framed(raw):
    headers = {"Host": "models.example", "Content-Length": "1", "Transfer-Encoding": "chunked"}
    driver, connections = raw(SIZED, headers=headers)
    assert driver.reply().text == "fine"
    [[head]] = connections
    assert head.startswith(b"POST /v1/chat/completions HTTP/1.1\r\nhost: models.example\r\n")
    assert (head.count(b"host:"), head.count(b"content-length:"), head.count(b"transfer-encoding")) == (1, 1, 0)
