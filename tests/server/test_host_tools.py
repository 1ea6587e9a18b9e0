"""ServeTools, CompleteToolCall and ListTools."""

import json

import pytest

from tests.support.contract import eventually, fails, pb
from tests.support.model import Bytes, calls, frames


def test_a_call_waits_for_a_host_that_is_restarting(daemon, model):
    model.plays(calls("t"), "done")
    daemon.host({"t": None}).disconnect()
    eventually(lambda: daemon.ListTools().tools[0] == pb.Tool(name="t", source="host"))
    handle = daemon.restart().handle(tools=["t"])
    daemon.Wake(**handle, prompt="go")
    eventually(lambda: daemon.Inspect(**handle).handle.waiting_on == [pb.WAITING_ON_HOST])
    host = daemon.host({"t": None})
    invocation = host.invocation()
    assert (invocation.attempt, daemon.Inspect(**handle).handle.waiting_on) == (1, [pb.WAITING_ON_TOOL])
    assert daemon.ListTools().tools[0].connected_hosts == 1
    host.finish(invocation, "ok")
    assert daemon.result(handle).text == "done"


def test_streams_share_calls_within_their_caps(daemon, model):
    model.plays(calls(*[("t", {"n": n}) for n in range(4)]), "done")
    small, large = daemon.host({"t": None}, max_concurrent=1), daemon.host({"t": None}, max_concurrent=2)
    handle = daemon.handle(tools=["t"])
    daemon.Wake(**handle, prompt="go")
    small.invocation(), large.invocation(1)
    assert daemon.Inspect(**handle).handle.waiting_on == [pb.WAITING_ON_TOOL, pb.WAITING_ON_HOST]
    small.finish(small.invocation(), "ok")
    assert json.loads(small.invocation(1).call.arguments_json) == {"n": 3}
    assert len(large.invocations) == 2


def test_a_call_prefers_the_host_with_the_schema_that_its_task_saw(daemon, model):
    model.plays(calls("t", "t", "t"), "done")
    daemon.host({"guard": lambda call: "" if call.HasField("answer") else {"pending": {"kind": "input"}}})
    old = daemon.host({"t": "old"}, input_schema_json='{"type": "object", "title": "old"}')
    handle = daemon.handle(tools=["t"], guard="guard")
    daemon.ask(handle)
    new = daemon.host({"t": "new"}, input_schema_json='{"type": "object", "title": "new"}')
    first, second, third = daemon.Inspect(**handle).handle.open_requests
    for request in (first, second):
        daemon.Resume(session_id="s", answer={"id": request.id, "ok": True})
    assert len(daemon.Wait(**handle).result.tool_calls) == 2
    old.disconnect()
    eventually(lambda: daemon.ListTools().tools[1].connected_hosts == 1)
    daemon.Resume(session_id="s", answer={"id": third.id, "ok": True})
    assert [record.result.output for record in daemon.result(handle).tool_calls] == ["old", "old", "new"]
    assert len(new.invocations) == 1


def test_a_request_id_that_is_taken_is_replaced_and_a_repeat_learns_the_same_one(daemon, model):
    model.plays(calls("ask", "ask"))
    host = daemon.host({"ask": None})
    daemon.Wake(**daemon.handle(tools=["ask"]), prompt="go")
    pending = {"pending": {"id": "q", "kind": "input", "expires_at": {"seconds": 2**35, "nanos": 5}}}
    first, second = (host.finish(host.invocation(index), pending) for index in (0, 1))
    assert (first.pending.id, first.pending.expires_at.nanos) == ("q", 5)
    assert first.pending.call_id == host.invocation().call.id
    assert second.pending.id not in ("", "q")
    assert host.finish(host.invocation(1), "something else") == second


def test_an_oversized_result_is_the_calls_error_not_the_hosts(daemon, model):
    model.plays(calls("t"), "moving on")
    host = daemon.host({"t": None})
    handle = daemon.handle(tools=["t"])
    daemon.Wake(**handle, prompt="go")
    assert host.finish(host.invocation(), "x" * (40 << 20)).accepted
    assert daemon.result(handle).tool_calls[0].error_code == pb.ERROR_CODE_TOOL_RESULT_TOO_LARGE


def test_a_timeout_cancels_the_invocation_with_its_reason(daemon, model):
    model.plays(calls("t"), "moving on")
    host = daemon.host({"t": None}, timeout_ms=1500)
    daemon.ask(daemon.handle(tools=["t"]))
    assert eventually(lambda: host.cancellations) == [
        pb.Cancellation(invocation_id=host.invocation().id, reason=pb.ERROR_CODE_TOOL_TIMEOUT)
    ]


def test_arguments_that_parsers_could_read_differently_never_reach_an_approver(daemon, model):
    texts = ['{"cents": 5, "cents": 9000}', '{"cents": NaN}', '{"cents": 1e999}', "[5]", '{"a":' * 65 + "1" + "}" * 65]
    made = [{"index": n, "id": f"c{n}", "function": {"name": "pay", "arguments": text}} for n, text in enumerate(texts)]
    model.plays(Bytes(frames({"choices": [{"delta": {"tool_calls": made}, "finish_reason": "stop"}]})), "sorry")
    host = daemon.host({"pay": "paid"})
    result = daemon.ask(daemon.handle(tools=["pay"], require_approval=["pay"]))
    assert [record.error_code for record in result.tool_calls] == [pb.ERROR_CODE_TOOL_ARGUMENTS_INVALID] * len(texts)
    assert (result.text, result.usage.tool_calls, host.invocations) == ("sorry", 0, [])


def invocations_in(stream, count):
    """Those of each message, until there are so many."""
    messages = []
    while sum(map(len, messages)) < count:
        message = next(stream)
        messages += [[message.invoke, *message.more_invocations]] if message.HasField("invoke") else []
    return messages


def results_for(invocations, **result):
    return [{"session_id": each.session_id, "invocation_id": each.id, "result": result} for each in invocations]


@pytest.mark.parametrize(("batched", "sizes"), [(False, [1] * 5), (True, [2, 1, 2])])
def test_only_a_host_that_asks_gets_invocations_together_and_a_large_one_alone(daemon, model, batched, sizes):
    arguments = [{"n": n, "memo": "x" * 100_000 * (n == 2)} for n in range(5)]
    model.plays(calls(*[("t", each) for each in arguments]))
    next(stream := daemon.ServeTools(tools=[{"name": "t"}], batched=batched))
    daemon.Wake(**daemon.handle(tools=["t"]), prompt="go")
    messages = invocations_in(stream, 5)
    assert [len(message) for message in messages] == sizes
    assert [json.loads(each.call.arguments_json) for message in messages for each in message] == arguments


def test_results_of_several_sessions_go_in_one_call(daemon, model):
    model.behaviour = lambda seen: " ".join(seen.results) or calls("t", "t")
    host = daemon.host({"t": None})
    handles = [daemon.handle(session_id=each, tools=["t"]) for each in "abc"]
    for count, handle in enumerate(handles, 1):
        daemon.Wake(**handle, prompt="go")
        host.invocation(2 * count - 1)
    daemon.Interrupt(**handles[2])
    results = results_for(host.invocations[:3], output="ok")
    results += results_for(host.invocations[3:5], pending={"id": "q", "kind": "input"})
    receipts = daemon.CompleteToolCalls(results=results).receipts
    assert [(each.accepted, each.pending.id) for each in receipts] == [(True, "")] * 3 + [(True, "q"), (False, "")]
    assert daemon.restart().CompleteToolCalls(results=results).receipts == receipts
    assert (daemon.result(handles[0]).text, daemon.Wait(**handles[1]).result.pending.id) == ("ok ok", "q")


def test_one_bad_result_fails_the_call_and_the_others_can_be_sent_again(daemon, model):
    model.behaviour = lambda seen: " ".join(seen.results) or calls("t")
    host = daemon.host({"t": None})
    daemon.Wake(**(handle := daemon.handle(tools=["t"])), prompt="go")
    [good] = results_for([host.invocation()], output="ok")
    with fails("INVALID_REQUEST", field="results[1].result"):
        daemon.CompleteToolCalls(results=[good, good | {"result": {}}])
    with fails("INVALID_REQUEST", field="results"):
        daemon.CompleteToolCalls(results=[good] * 1001)
    assert daemon.Inspect(**handle).handle.waiting_on == [pb.WAITING_ON_TOOL]
    with fails("NOT_FOUND", session_id="gone"):
        daemon.CompleteToolCalls(results=[good | {"session_id": "gone"}, good])
    assert daemon.CompleteToolCall(**good).accepted
    assert daemon.result(handle).text == "ok"
