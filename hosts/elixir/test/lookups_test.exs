defmodule LookupsTest do
  use OutcomeCase, async: true

  import ExUnit.CaptureLog

  defp reply(outcome) do
    assert_receive {:asked, lookup, question}
    send(lookup, fn -> outcome end)
    question
  end

  # Once a later Request of `stubborn_pay/1` is settled, the host has seen every earlier one.
  defp pass_probe(caller) do
    probe = halt(caller, "pay a cent")
    assert reply({:took_effect, "probe"}).session_id == probe.session_id
    assert settled(caller, probe).text == "Done: probe"
    refute_received {:asked, _, _}
  end

  test "the next host settles a call that was lost while the app was down", context do
    %{daemon: daemon, caller: caller} = context
    lost = host(daemon, held_pay())
    run = Task.async(fn -> halt(caller, "pay a fortune", labels: [tenant: "acme"]) end)
    assert_receive {:paying, _}
    stop_supervised!(lost)
    halted = Task.await(run, :infinity)

    host(daemon, held_pay(lookup: held_lookup()))

    assert reply({:took_effect, %{receipt: 7}}) == %{
             invocation_id: Jason.decode!(halted.pending.data_json)["invocationId"],
             args: %{"cents" => 9_007_199_254_740_993},
             session_id: halted.session_id,
             labels: %{"tenant" => "acme"}
           }

    assert %{text: ~s(Done: {"receipt":7}), tool_calls: [record]} = settled(caller, halted)
    assert [%{ok: true, actor: "lookup:pay"}] = record.answers
    refute_received {:paying, _}
  end

  test "more outcomes than a handle lists are all looked up", %{daemon: daemon, caller: caller} do
    host(daemon, unsure_pay(lookup: fn _ -> {:took_effect, "found"} end))
    {:ok, result} = ToolnexusSidecar.run(caller, "pay forty times", exact())

    assert settled(caller, result).text ==
             "Done: " <> Enum.map_join(1..40, " | ", fn _ -> "found" end)
  end

  test "a call that took no effect fails as unavailable", %{daemon: daemon, caller: caller} do
    host(daemon, unsure_pay(lookup: held_lookup()))
    halted = halt(caller)
    reply(:no_effect)

    assert [%{error_code: :ERROR_CODE_TOOL_UNAVAILABLE, answers: [%{ok: false}]}] =
             settled(caller, halted).tool_calls
  end

  test "unknown, a crash and any other value leave the Request open, to be asked again",
       context do
    %{daemon: daemon, caller: caller} = context
    host(daemon, unsure_pay(lookup: held_lookup()))

    failures = [
      fn -> :unknown end,
      fn -> raise "no database" end,
      fn -> Process.exit(self(), :kill) end,
      fn -> false end
    ]

    log =
      capture_log(fn ->
        for failure <- failures do
          halted = halt(caller)
          assert_receive {:asked, lookup, question}
          send(lookup, failure)
          assert reply({:took_effect, "at last"}) == question
          assert settled(caller, halted).text == "Done: at last"
        end
      end)

    for cause <- ["no database", "its lookup exited: killed", "a lookup returns"],
        do: assert(log =~ cause)
  end

  test "an output that no Answer can hold still counts as an effect", context do
    %{daemon: daemon, caller: caller} = context
    host(daemon, unsure_pay(lookup: held_lookup()))
    halted = halt(caller)
    reply({:took_effect, :binary.copy("x", 70_000)})

    assert settled(caller, halted).text =~
             "Done: the call took effect, but its output was refused"
  end

  test "a Request that a sub-agent and its parent both list is looked up once", context do
    %{daemon: daemon, caller: caller} = context
    first = host(daemon, unsure_pay())
    :ok = Runtime.put_agent(caller, [name: "payer", does: "pays"] ++ exact()[:agent])

    {:ok, %{status: "pending"} = halted} =
      run(caller, "go", agent: [name: "lead", team: ["payer"]])

    request = %V1.InspectRequest{session_id: halted.session_id, handle_id: halted.handle_id}

    eventually(fn ->
      match?({:ok, %{handle: %{open_requests: [_, _]}}}, call(caller, request))
    end)

    stop_supervised!(first)

    host(daemon, stubborn_pay(lookup: held_lookup()))
    assert reply({:took_effect, "found"}).args != reply({:took_effect, "found"}).args
    assert settled(caller, halted).text == "Done: Done: found | Done: found"
    pass_probe(caller)
  end

  test "a lookup is asked only about its own tool", %{daemon: daemon, caller: caller} do
    host(daemon, tool("wire", fn _ -> {:unknown, "the bank is silent"} end))
    host(daemon, stubborn_pay(lookup: held_lookup()))
    agent = [tools: ["wire"], require_outcome: ["wire"]]
    assert {:ok, %{pending: %{kind: "outcome"}}} = run(caller, "wire", agent: agent)
    pass_probe(caller)
  end

  test "a question that a later task carries is looked up once the tool has ended", context do
    %{daemon: daemon, caller: caller} = context
    host(daemon, stubborn_pay(lookup: held_lookup()))
    {tool, invocation} = interrupt_paying(caller)
    halted = halt(caller, "and now?", session_id: invocation.session_id)
    pass_probe(caller)

    send(tool, {:return, {:error, "stopped"}})
    assert reply({:took_effect, "receipt 7"}).invocation_id == invocation.id
    assert settled(caller, halted).text =~ "receipt 7"
  end

  test "a tool that outlives its client is not looked up by the next one", context do
    %{daemon: daemon, caller: caller} = context
    old = host(daemon, stubborn_pay(lookup: held_lookup()))
    run = Task.async(fn -> halt(caller) end)
    assert_receive {:paying, tool, invocation}
    stop_supervised!(old)
    Task.await(run, :infinity)

    host(daemon, stubborn_pay(lookup: held_lookup()))
    pass_probe(caller)
    send(tool, {:return, {:ok, "paid"}})
    assert reply({:took_effect, "paid"}).invocation_id == invocation.id
  end

  test "a Request that a late output settles is never looked up", context do
    %{daemon: daemon, caller: caller} = context
    host(daemon, stubborn_pay(lookup: held_lookup()))
    {tool, invocation} = interrupt_paying(caller)
    halted = halt(caller, "and now?", session_id: invocation.session_id)

    send(tool, {:return, {:ok, "paid late"}})
    assert settled(caller, halted).text =~ "paid late"
    pass_probe(caller)
  end

  test "lookups go on after kill -9 of the sidecar", %{daemon: daemon, caller: caller} do
    host(daemon, unsure_pay(lookup: held_lookup()))
    before = halt(caller)
    assert_receive {:asked, lookup, _}
    Daemon.signal(daemon, "KILL")
    send(lookup, fn -> {:took_effect, "before"} end)
    Daemon.start(daemon)
    assert settled(caller, before).text == "Done: before"

    later = halt(caller)
    reply({:took_effect, "later"})
    assert settled(caller, later).text == "Done: later"
  end

  test "a lookup must be a function of one argument" do
    assert_raise ArgumentError, ~r/:lookup/, fn -> unsure_pay(lookup: fn -> :unknown end) end
  end
end
