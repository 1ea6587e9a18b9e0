"""Every address here is a server of the test's own, on loopback."""

import asyncio
import base64
import contextlib
import socket

import pytest

from tests.models.paced import TEXT, WORDS, Paced, unwatched
from tests.models.wire import delta, plain
from tests.support.contract import eventually
from tests.support.model import KEY, frames, hang
from toolnexus_sidecar.core.errors import Code


@pytest.fixture
def relays(drivers, model):
    """Makes servers that pass each connection on to a port, by default the mock's, and keep what they were sent."""
    runner, servers = drivers().runner, []

    async def pipe(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)

    def make(tls=None, port=None):
        heads = []

        async def serve(reader, writer):
            heads.append(head := await reader.readuntil(b"\r\n\r\n"))
            onward = await asyncio.open_connection("127.0.0.1", port or int(model.url.split(":")[2].split("/")[0]))
            if head.startswith(b"CONNECT"):
                writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                onward[1].write(head)
            await asyncio.gather(pipe(reader, onward[1]), pipe(onward[0], writer))

        servers.append(runner.run(asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls)))
        return servers[-1].sockets[0].getsockname()[1], heads

    yield make
    for server in servers:
        server.close()


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_a_redirect_is_not_followed(openai, model, status):
    failure = openai.failure(plain({}, status, location=f"{model.url}/elsewhere"))
    assert (failure.code, len(model.requests)) == (Code.MODEL_REJECTED, 1) and "redirect" in failure.message


def test_a_refused_connection_is_transient(drivers):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        error = drivers(base_url=f"http://127.0.0.1:{closed.getsockname()[1]}/v1").error("fine")
    assert error.transient and "connection" in error.message


def test_a_broken_chunk_fails_the_request_without_waiting_for_the_idle_timeout(drivers):
    async def serve(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        [event] = frames(delta(content="so far"))
        writer.write(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n%x\r\n%s\r\n" % (len(event), event))
        while not driver.deltas:
            await asyncio.sleep(0.005)
        writer.write(b"HTTP/1.1 502 Bad Gateway\r\n\r\n")
        writer.close()

    with contextlib.closing(drivers().runner.run(asyncio.start_server(serve, "127.0.0.1", 0))) as server:
        driver = drivers(base_url=f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1")
        error = driver.error("unused")
    assert error.transient and "connection" in error.message


def test_requests_share_a_connection(drivers, relays, style):
    port, heads = relays()
    driver = drivers(style, base_url=f"http://127.0.0.1:{port}/v1")
    assert [driver.reply().text for _ in range(3)] == ["fine"] * 3 and len(heads) == 1


@pytest.mark.parametrize("stream", [True, False])
def test_cancelling_closes_the_connection(drivers, model, style, stream):
    driver = drivers(style, stream=stream)

    async def cancel():
        request = asyncio.create_task(driver.request(hang("so far")))
        while not (driver.deltas if stream else model.requests):
            await asyncio.sleep(0.005)
        request.cancel()
        await asyncio.wait([request])
        await asyncio.to_thread(eventually, lambda: model.requests[0].aborted)
        return request.cancelled()

    assert driver.runner.run(cancel())
    assert driver.draft.text == ("so far" if stream else "")


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "http_proxy", "ALL_PROXY"])
def test_a_proxy_variable_is_honoured(drivers, relays, model, monkeypatch, variable):
    port, heads = relays()
    monkeypatch.setenv(variable, f"http://me:secret@127.0.0.1:{port}")
    assert drivers().reply().text == "fine"
    assert heads[0].startswith(f"POST {model.url}/chat/completions ".encode())
    assert base64.b64encode(b"me:secret") in heads[0]


@pytest.mark.parametrize("exempt", ["127.0.0.1", "*", "other.example, 127.0.0.0/8"])
def test_no_proxy_exempts_a_host(drivers, relays, monkeypatch, exempt):
    port, heads = relays()
    monkeypatch.setenv("HTTP_PROXY", f"127.0.0.1:{port}")
    monkeypatch.setenv("NO_PROXY", exempt)
    assert drivers().reply().text == "fine" and not heads


def test_an_unknown_certificate_never_sees_the_key(drivers, relays, tls):
    port, heads = relays(tls)
    assert "CERTIFICATE_VERIFY_FAILED" in drivers(base_url=f"https://127.0.0.1:{port}/v1").error("fine").message
    assert not heads


def test_a_reply_is_read_in_bulk_beneath_tls(drivers, relays, tls, tmp_path, monkeypatch):
    port, _ = relays(tls)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert.pem"))
    driver = drivers(base_url=f"https://127.0.0.1:{port}/v1")
    assert driver.reply(Paced("openai").response, bulk_reads=unwatched()).text == TEXT
    assert len(driver.deltas) < len(WORDS) / 3
    assert driver.reply().text == "fine"


def test_ssl_cert_file_is_trusted_and_an_https_proxy_only_tunnels(drivers, relays, tls, tmp_path, monkeypatch):
    port, _ = relays(tls)
    proxy, heads = relays(port=port)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert.pem"))
    monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{proxy}")
    assert drivers(base_url=f"https://127.0.0.1:{port}/v1").reply().text == "fine"
    assert heads[0].startswith(f"CONNECT 127.0.0.1:{port} ".encode()) and KEY.encode() not in heads[0]
