"""A host that reconnects says how far it had read, and gets what was lost on the way."""

import pytest

from tests.support.contract import eventually, fails, pb
from tests.support.model import calls

PAY = [{"name": "pay"}]
ORDERS = [("pay", {"order": number}) for number in range(3)]


def serve(daemon, **fields):
    stream = daemon.ServeTools(tools=PAY, **fields)
    return stream, next(stream).ready.stream_id


def finish(daemon, invocation):
    daemon.CompleteToolCall(session_id="s", invocation_id=invocation.id, result={"output": "paid"})


def three_calls_sent(daemon, model):
    """Gives the handle, the stream with its id, and the invocations."""
    model.plays(calls(*ORDERS), "done")
    stream, stream_id = serve(daemon)
    handle = daemon.handle(tools=["pay"])
    daemon.Wake(**handle, prompt="go")
    return handle, stream, stream_id, [next(stream).invoke for _ in ORDERS]


@pytest.mark.parametrize("is_noticed", [True, False], ids=["the stream has ended", "the stream seems open"])
def test_what_the_host_had_not_read_is_sent_again_at_once_and_nothing_else(daemons, model, is_noticed):
    daemon = daemons(limits={"host_grace_ms": 3_600_000}).start()
    handle, stream, stream_id, sent = three_calls_sent(daemon, model)
    if is_noticed:
        stream.cancel()
        eventually(lambda: not daemon.ListTools().tools[0].connected_hosts)
    again, _ = serve(daemon, broken_stream={"stream_id": stream_id, "invocations_read": 1})
    resent = [next(again).invoke for _ in sent[1:]]
    assert {(each.id, each.attempt) for each in resent} == {(each.id, 1) for each in sent[1:]}
    for invocation in sent:
        finish(daemon, invocation)
    assert [record.result.output for record in daemon.result(handle).tool_calls] == ["paid"] * 3
    if not is_noticed:
        with fails("UNAVAILABLE"):
            next(stream)


def test_what_the_host_had_read_and_does_not_claim_is_never_sent_again(daemon, model):
    handle, stream, stream_id, sent = three_calls_sent(daemon, model)
    stream.cancel()
    # A claim counts for more than a count that is too low.
    broken = {"stream_id": stream_id, "invocations_read": 2}
    again, again_id = serve(daemon, broken_stream=broken, running_invocation_ids=[sent[2].id])
    eventually(lambda: sum(event.HasField("tool_finished") for event in daemon.events()) == 2)
    finish(daemon, sent[2])
    codes = [record.error_code for record in daemon.result(handle).tool_calls]
    assert codes == [pb.ERROR_CODE_TOOL_OUTCOME_UNKNOWN] * 2 + [0]
    daemon.DrainTools(stream_id=again_id)
    assert "invoke" not in iter(lambda: next(again).WhichOneof("kind"), "drained")


def test_places_stay_right_on_a_stream_that_has_had_many_calls(daemons, model):
    daemon = daemons(limits={"host_grace_ms": 3_600_000}).start()
    model.plays(calls(*[("pay", {"order": number}) for number in range(80)]), calls(*ORDERS), "done")
    stream, stream_id = serve(daemon)
    daemon.Wake(**daemon.handle(tools=["pay"]), prompt="go")
    for _ in range(80):
        finish(daemon, next(stream).invoke)
    *_, last = (next(stream).invoke for _ in ORDERS)
    again, again_id = serve(daemon, broken_stream={"stream_id": stream_id, "invocations_read": 82})
    assert next(again).invoke.id == last.id
    daemon.DrainTools(stream_id=again_id)
    assert next(again).HasField("drained")


def test_a_stream_that_this_sidecar_never_had_is_passed_over_and_a_negative_count_is_refused(daemon):
    assert serve(daemon, broken_stream={"stream_id": "unknown", "invocations_read": 5})[1]
    with fails("INVALID_REQUEST", field="broken_stream.invocations_read"):
        serve(daemon, broken_stream={"stream_id": "unknown", "invocations_read": -1})
