"""Tokens, scopes, TLS and file modes."""

import stat
from pathlib import Path

import grpc
import pytest
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from tests.support.carry_stream import open_carry
from tests.support.certificates import certificate
from tests.support.contract import METHODS, error_info, fails, pb
from tests.support.daemon import Client, free_port
from tests.support.model import KEY, calls

pytestmark = pytest.mark.sqlite

ANY = {"GetVocabulary", "Carry"}
WATCH = ANY | {"WatchHandles", "ListHandles", "Inspect", "ListTools", "ListSessions"}
ACCOUNTS = {"GetAccount", "ListAccounts", "ListSpend"}
ALLOWED = {
    "watch": WATCH,
    "read": WATCH | {"Watch", "GetTranscript", "Wait", "ListAgents", "GetAttachment", "GetModelRequest"} | ACCOUNTS,
    "operate": ANY | {"Interrupt", "CloseHandle"},
    "control": set(METHODS),
}
TOKENS = {"tokens": [{"token": f"secret-{scope}", "scopes": [scope]} for scope in ALLOWED]}


def reason(client, method):
    try:
        if method == "Carry":
            response = open_carry(client.channel, iter(()), client.metadata)
        else:
            response = getattr(client, method)()
        if METHODS[method].server_streaming:
            next(response)
            response.cancel()
    except grpc.RpcError as error:
        return error_info(error).reason
    return "OK"


def test_every_rpc_of_the_contract_needs_a_token_with_its_scope(daemons):
    daemon = daemons(auth=TOKENS).start()
    for token in (None, "secret", "secret-control-and-more"):
        client = Client(daemon.address, token)
        assert {reason(client, method) for method in METHODS} == {"UNAUTHENTICATED"}
        assert client.health() == "SERVING"
    for scope, allowed in ALLOWED.items():
        client = Client(daemon.address, f"secret-{scope}")
        assert {
            method for method in METHODS if reason(client, method) not in ("FORBIDDEN", "UNAUTHENTICATED")
        } == allowed
    with fails("UNAUTHENTICATED"):
        ProtoReflectionDescriptorDatabase(daemon.channel).get_services()
    assert "secret" not in daemon.log()


def test_reflection_describes_every_service(daemon):
    database = ProtoReflectionDescriptorDatabase(daemon.channel)
    services = {method.containing_service.full_name for method in METHODS.values()}
    assert services <= set(database.get_services())
    assert all(database.FindFileContainingSymbol(name).service for name in services)


def test_the_watch_scope_sees_no_content_and_nothing_private_is_logged_or_exposed(daemons, model, tmp_path):
    model.plays(calls(("pay", {"iban": "private-argument"})))
    daemon = daemons({"token": "secret-control"}, auth=TOKENS).start()
    daemon.host({"pay": "ok"})
    handle = daemon.handle(tools=["pay"], require_approval=["pay"])
    request = daemon.ask(handle, "private-prompt").pending
    bare = pb.Request(id=request.id, kind="approval", handle_id=request.handle_id, call_id=request.call_id)
    for scope, expected in (("watch", bare), ("read", request)):
        client = Client(daemon.address, f"secret-{scope}")
        views = [client.Inspect(**handle).handle, *client.ListHandles().handles, *next(client.WatchHandles()).handles]
        assert [list(view.open_requests) for view in views] == [[expected]] * 3
    assert "private" not in daemon.log()
    files = list(tmp_path.glob("sidecar.db*"))
    assert {stat.S_IMODE(path.stat().st_mode) for path in [*files, Path(daemon.address[5:])]} == {0o600}
    stored = b"".join(path.read_bytes() for path in files)
    assert b"private-prompt" in stored and KEY.encode() not in stored and b"secret-" not in stored


def test_the_sockets_mode_is_configurable(daemons):
    daemon = daemons(socket_mode="660").start()
    assert stat.S_IMODE(Path(daemon.address[5:]).stat().st_mode) == 0o660


def test_an_open_address_beyond_loopback_is_refused(daemons):
    daemon = daemons(listen=f"0.0.0.0:{free_port()}").launch()
    assert daemon.process.wait(60) == 1
    assert "--allow-unauthenticated" in daemon.log()


@pytest.mark.parametrize("mutual", [False, True])
def test_tls_keeps_out_plain_clients_and_mutual_tls_unknown_ones(daemons, tmp_path, mutual):
    server, known, stranger = (certificate(tmp_path, name) for name in ("server", "known", "stranger"))

    def showing(pair):
        key, chain = (pair[1].read_bytes(), pair[0].read_bytes()) if pair else (None, None)
        return grpc.ssl_channel_credentials(server[0].read_bytes(), key, chain)

    tls = {"cert": str(server[0]), "key": str(server[1])} | ({"client_ca": str(known[0])} if mutual else {})
    daemon = daemons({"credentials": showing(known)}, listen=f"127.0.0.1:{free_port()}", tls=tls).start()
    assert daemon.Run(prompt="go").result.text == "fine"
    assert Client(daemon.address).health() is None
    for pair in (None, stranger):
        assert Client(daemon.address, credentials=showing(pair)).health() == (None if mutual else "SERVING")
