"""A handle says why it waits or failed, and listings find and count handles by that."""

from tests.support.contract import eventually, fails, pb
from tests.support.model import calls, hang, http_error

EVERY_STATE = [number for number in pb.HandleState.values() if number]


def views_of(daemon, handle):
    """As Inspect, ListHandles and WatchHandles show it. The three must agree."""
    wanted = {"session_id": handle["session_id"], "states": EVERY_STATE}
    stream = daemon.WatchHandles(filter=wanted)
    view = daemon.Inspect(**handle).handle
    assert [view] == list(daemon.ListHandles(filter=wanted).handles) == list(next(stream).handles)
    stream.cancel()
    return view


def test_a_backoff_a_cool_down_and_a_failure_each_show_their_cause_across_a_restart(daemons, model):
    model.plays(http_error(400, "no such model"), http_error(429, "slow down", **{"retry-after": "100"}), hang())
    daemon = daemons().start()
    failed, retrying, held = (daemon.handle(session_id=name) for name in ("failed", "retrying", "held"))
    failure = daemon.ask(failed).failure
    for handle in (retrying, held):
        daemon.Wake(**handle, prompt="go")
        eventually(lambda handle=handle: pb.WAITING_ON_RETRY in daemon.Inspect(**handle).handle.waiting_on)
    cause = "the provider answered 429: slow down"
    cooling = views_of(daemon, held).failure
    assert (cooling.http_status, cooling.message) == (429, f'the model "default" is cooling down: {cause}')

    daemon.restart()
    assert views_of(daemon, failed).failure == failure and "no such model" in failure.message
    assert views_of(daemon, retrying).failure == pb.Failure(
        code=pb.ERROR_CODE_MODEL_UNAVAILABLE, message=cause, http_status=429
    )
    # A restart forgets the cool-down, so that request goes out.
    model.request(2)
    assert not views_of(daemon, held).HasField("failure")
    daemon.Wake(**failed, prompt="again")
    assert not daemon.Inspect(**failed).handle.HasField("failure")
    daemon.Interrupt(**retrying)
    assert not views_of(daemon, retrying).HasField("failure")


def test_a_handle_names_the_first_32_tools_that_it_waits_for_and_a_call_has_its_guards_time(daemon, model):
    names = [f"tool{number}" for number in range(40, 0, -1)]
    model.plays(calls(names[0], *names), calls("tool1"), "fine")
    host = daemon.host(dict.fromkeys(names) | {"guard": '{"allow": true}'})
    handle = daemon.handle(tools=["tool*"])
    daemon.Wake(**handle, prompt="go")
    host.invocation(40)
    assert views_of(daemon, handle).waiting_tools == names[:32]
    for invocation in host.invocations[:-1]:
        host.finish(invocation, "done")
    assert views_of(daemon, handle).waiting_tools == [host.called[-1]]
    daemon.Interrupt(**handle)
    assert not views_of(daemon, handle).waiting_tools
    assert not any(record.HasField("guard_ms") for record in daemon.result(handle).tool_calls)

    guarded = daemon.handle("guarded", "t", tools=["tool1"], guard="guard")
    daemon.Wake(**guarded, prompt="go")
    host.finish(host.invocation(42), "done")
    [record] = daemon.result(guarded).tool_calls
    called, finished = (event for event in daemon.events("t") if event.WhichOneof("kind").startswith("tool_"))
    assert record.HasField("guard_ms") and finished.tool_finished == record
    assert record.guard_ms + record.duration_ms <= finished.time.ToMilliseconds() - called.time.ToMilliseconds()


def test_listings_filter_and_count_by_the_last_status_and_the_time(daemon, model):
    model.behaviour = lambda seen: http_error(400) if seen.said[-1] == "fail" else "fine"
    handles = {}
    for name, prompt in {"a": "fail", "b": "go", "c": "fail", "d": None, "e": "fail", "f": "fail"}.items():
        daemon.CreateSession(session_id=name, labels={"tenant": "late" if name > "b" else "early"})
        handles[name] = daemon.handle(session_id=name)
        if prompt:
            daemon.ask(handles[name], prompt)
    daemon.CloseHandle(**handles["e"])
    daemon.DeleteSession(session_id="f")

    def listed(**wanted):
        found, token = "", ""
        while True:
            page = daemon.ListHandles(filter=wanted, page_size=1, page_token=token, include_total=True)
            found, token = found + "".join(view.session_id for view in page.handles), page.next_page_token
            assert page.total == len(daemon.ListHandles(filter=wanted).handles)
            if not token:
                return found

    failed = {"last_statuses": [pb.TASK_STATUS_ERROR]}
    assert (listed(), listed(**failed), listed(**failed, states=EVERY_STATE)) == ("abcd", "ac", "ace")
    assert listed(last_statuses=[pb.TASK_STATUS_ERROR, pb.TASK_STATUS_DONE], labels={"tenant": "early"}) == "ab"
    time = daemon.Inspect(**handles["b"]).handle.update_time
    assert (listed(updated_after=time), listed(updated_after=time, **failed)) == ("cd", "c")
    assert listed(updated_after={"seconds": 0}) == "abcd"
    time.FromNanoseconds(time.ToNanoseconds() - 1)
    assert listed(updated_after=time) == "bcd"
    assert daemon.ListHandles().total == 0
    with fails("INVALID_REQUEST", field="filter.last_statuses"):
        daemon.ListHandles(filter={"last_statuses": [pb.TASK_STATUS_UNSPECIFIED]})
    with fails("INVALID_REQUEST", field="filter.updated_after"):
        daemon.ListHandles(filter={"updated_after": {"nanos": -1}})

    stream = daemon.WatchHandles(filter=failed | {"updated_after": time})
    assert [view.session_id for view in next(stream).handles] == ["c"]
    daemon.ask(handles["c"], "go")
    assert next(view.session_id for message in stream for view in message.removed) == "c"
    daemon.ask(handles["b"], "fail")
    assert next(view.session_id for message in stream for view in message.handles) == "b"
    stream.cancel()
