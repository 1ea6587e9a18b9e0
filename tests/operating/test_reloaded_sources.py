"""A reload restarts the sources of tools that have changed, and only once their calls have ended."""

import json
import subprocess
import sys
import threading

import pytest

from tests.support.contract import eventually, fails
from tests.support.daemon import free_port
from tests.tools.bench import SERVERS, alive, bench, raw_server, web_server

pytestmark = pytest.mark.sqlite


def test_a_changed_mcp_json_restarts_only_the_servers_that_changed(tmp_path):
    def write(**servers):
        (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))

    def pid(server):
        return json.loads(sidecar.output(f"{server}_spawn"))[0]

    write(same=raw_server(), changed=raw_server(env={"N": "1"}), removed=raw_server())
    with bench(tmp_path, mcp="mcp.json") as sidecar:
        before = {server: pid(server) for server in ("same", "changed", "removed")}
        write(same=raw_server(), changed=raw_server(env={"N": "2"}), added=raw_server("gated", tmp_path / "gate"))
        assert eventually(sidecar.reloads)[0]["changed_sources"] == ["changed", "removed", "added"]

        waiting = sidecar.begin("added_echo")
        assert json.loads(sidecar.output("changed_state"))["env"]["N"] == "2"
        assert pid("same") == before["same"]
        with fails("NOT_FOUND"):
            sidecar.begin("removed_echo")
        (tmp_path / "gate").touch()
        assert sidecar.record(waiting).result.output == '["echo", {}]'
        assert [source.name for source in sidecar.ListTools().sources] == ["same", "changed", "added"]
        eventually(lambda: not alive(before["changed"]) and not alive(before["removed"]))


def test_a_call_in_flight_ends_on_its_source_and_an_approved_one_runs_on_the_new(tmp_path):
    release = threading.Event()

    def respond(request):
        assert request.path != "/old" or release.wait(60)
        return 200, request.path

    with web_server(respond) as web:
        tools = {version: {"pay": {"url": f"{web.url}/{version}"}} for version in ("old", "new")}
        with bench(tmp_path, http_tools=tools["old"], builtins={"tools": ["todowrite"]}) as sidecar:
            running, suspended = sidecar.begin("pay"), sidecar.begin("pay", require_approval=["pay"])
            request = sidecar.question(suspended)
            eventually(lambda: web.requests)
            sidecar.source("builtins", "ready")
            children = subprocess.check_output(["pgrep", "-P", str(sidecar.process.pid)]).split()
            assert sidecar.reload(http_tools=tools["new"], builtins={})["changed_sources"] == ["http_tools", "builtins"]

            sidecar.answer(suspended, request)
            assert sidecar.record(suspended).result.output == "/new"
            # The idle source has been closed by now, and the busy one would have been too.
            eventually(lambda: not all(alive(int(child)) for child in children))
            release.set()
            assert sidecar.record(running).result.output == "/old"
            assert len(web.requests) == 2


def test_a_servers_open_question_outlasts_a_change_of_its_headers(tmp_path):
    port = free_port()
    server = subprocess.Popen([sys.executable, SERVERS / "sdk.py", str(port)])

    def mcp(token):
        return {"sdk": {"url": f"http://127.0.0.1:{port}/mcp", "headers": {"Authorization": f"Bearer {token}"}}}

    try:
        with bench(tmp_path, mcp=mcp("first-token")) as sidecar:
            sidecar.source("sdk", "ready")
            handle = sidecar.begin("sdk_pay", {"tag": "rent"})
            request = sidecar.question(handle)
            sidecar.reload(mcp=mcp("second-token"))
            assert sidecar.output("sdk_authorized", token_end="second-token") == "true"
            sidecar.answer(handle, request, {"digits": "42"})
            assert sidecar.record(handle).result.output == "rent paid with 42"
    finally:
        server.kill()
        server.wait()


def test_an_edited_and_a_new_skill_are_read_without_a_signal(tmp_path):
    def write(name, body):
        (folder := tmp_path / "skills" / name).mkdir(parents=True, exist_ok=True)
        (folder / "SKILL.md").write_text(f"---\nname: {name}\ndescription: about {name}\n---\n{body}")

    write("refunds", "first text")
    with bench(tmp_path, skills=["skills"]) as sidecar:
        assert "first text" in sidecar.output("skill", name="refunds")
        write("refunds", "other text")
        eventually(lambda: "other text" in sidecar.output("skill", name="refunds"))
        write("returns", "added text")
        eventually(lambda: "added text" in sidecar.call("skill", name="returns").result.output)
        assert sidecar.reload()["changed_sources"] == []
        # A skill's other files are not watched, and any reload finds them.
        (tmp_path / "skills/refunds/policy.txt").touch()
        assert sidecar.reload()["changed_sources"] == ["skills"]
        assert "policy.txt" in sidecar.output("skill", name="refunds")
