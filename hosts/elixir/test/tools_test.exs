defmodule ToolsTest do
  use SidecarCase, async: true

  import ExUnit.CaptureLog

  setup_all do: %{daemon: daemon()}

  defp result(daemon, fun, options \\ []) do
    client = client(daemon, tools: [pay(fun)])

    assert {:ok, %{status: "done", tool_calls: [call]}} =
             run(client, "pay", [agent: payer()] ++ options)

    stop_supervised!(client)
    call.result
  end

  test "outputs, errors and the invocation's context pass through", %{daemon: daemon} do
    tool = fn args, invocation -> {:ok, [args.cents, invocation.context], metadata: %{id: 7}} end

    assert %{outcome: {:output, ~s([5,{"user":"u1"}])}, metadata_json: ~s({"id":7})} =
             result(daemon, tool, context: [user: "u1"])

    assert %{outcome: {:error, "no funds"}, error_kind: "empty"} =
             result(daemon, fn _ -> {:error, "no funds", kind: :empty} end)
  end

  test "any crash is a fixed text for the model, and its cause goes to the log", %{daemon: daemon} do
    for crash <- [
          fn _ -> raise "s3cret" end,
          fn _ -> raise <<255, "s3cret">> end,
          fn _ -> throw("s3cret") end,
          fn _ -> Process.exit(self(), "s3cret") end,
          fn _ -> {:error, {:db, "s3cret"}} end
        ] do
      {result, log} = with_log(fn -> result(daemon, crash) end)
      assert result.outcome == {:error, "the tool failed with an internal error"}
      assert log =~ "s3cret"
    end
  end

  test "a result that cannot be sent is a tool error", %{daemon: daemon} do
    assert {:error, "the tool failed with an internal error"} =
             result(daemon, fn _ -> {:ok, <<255>>} end).outcome

    assert {:error, text} =
             result(daemon, fn _ -> {:ok, :binary.copy("x", 65 * 1024 * 1024)} end).outcome

    assert text =~ "too large"

    assert {:error, text} =
             result(daemon, fn _ ->
               pending("input", "?", data: %{x: :binary.copy("x", 70_000)})
             end).outcome

    assert text =~ "its result was refused"
  end

  test "a tool suspends, and is invoked again with the Answer", %{daemon: daemon} do
    tool = fn
      _, %{answer: nil} -> auth_required("https://bank.example/login")
      _, %{answer: answer} -> {:ok, answer.data_json}
    end

    wait_for = fn %{kind: "authorization", url: "https://bank.example/login"} = request ->
      approve(request, data: %{code: 1})
    end

    assert result(daemon, tool, wait_for: wait_for).outcome == {:output, ~s({"code":1})}
  end

  test "pending_of gives a Request only for a suspension" do
    {:pending, request} =
      suspended = pending("input", "Which?", expires_at: ~U[2030-01-01 00:00:00Z])

    assert request.expires_at.seconds == 1_893_456_000
    assert pending_of(suspended) == request
    assert pending_of(%V1.ToolResult{outcome: suspended}) == request

    for other <- [{:ok, "x"}, {:error, "x"}, %V1.ToolResult{outcome: {:error, "x"}}],
        do: assert(pending_of(other) == nil)
  end

  test "a tool's result and the halted run show the same Request", %{daemon: daemon} do
    suspended = pending("input", "Which card?")
    client = client(daemon, tools: [pay(fn _ -> suspended end)])
    assert {:ok, halted} = run(client, "pay", agent: payer())
    assert pending_of(halted).id == pending_of(suspended).id

    assert pending_of(pending("input", "Which card?")).id != pending_of(suspended).id
    assert pending_of(pending("input", "Which card?", id: "mine")).id == "mine"
  end

  test "what a tool's function holds is not copied into callers", %{daemon: daemon} do
    prices = Enum.to_list(1..1_000_000)
    client = client(daemon, tools: [pay(&{:ok, Enum.at(prices, &1.cents)})])

    {_, ref} =
      Process.spawn(
        fn -> exit(run(client, "pay", agent: payer())) end,
        [:monitor, max_heap_size: 500_000]
      )

    assert_receive {:DOWN, ^ref, _, _, outcome}
    assert {:ok, %{text: "Done: 6"}} = outcome
  end

  test "calls run together", %{daemon: daemon} do
    client = client(daemon, tools: [held_pay()])
    run = Task.async(fn -> run(client, "pay twice", agent: payer()) end)
    assert_receive {:paying, first}
    assert_receive {:paying, second}
    for tool <- [first, second], do: send(tool, {:ok, "paid"})
    assert {:ok, %{text: "Done: paid | paid"}} = Task.await(run, :infinity)
  end

  test "a cancelled run stops its tool", %{daemon: daemon} do
    client = client(daemon, tools: [held_pay()])
    caller = spawn_link(fn -> run(client, "pay", agent: payer()) end)
    assert_receive {:paying, tool}
    ref = Process.monitor(tool)
    kill(caller)
    assert_receive {:DOWN, ^ref, _, _, :shutdown}
  end

  test "a client that stops finishes its calls and takes no more", %{daemon: daemon} do
    options = [
      name: :draining,
      address: daemon.address,
      token: nil,
      tools: [held_pay()],
      drain_ms: 60_000
    ]

    {:ok, host} = ToolnexusSidecar.start_link(options)
    :ok = ready(:draining)
    caller = client(daemon)
    run = Task.async(fn -> run(caller, "pay", agent: payer()) end)
    assert_receive {:paying, tool}

    stopping = Task.async(fn -> Supervisor.stop(host) end)

    eventually(fn -> listed_pay(caller).connected_hosts == 0 end)

    send(tool, {:ok, "paid"})
    assert :ok = Task.await(stopping, :infinity)
    assert {:ok, %{text: "Done: paid"}} = Task.await(run, :infinity)
  end

  test "a client that has stopped leaves no stream open to swallow calls", %{daemon: daemon} do
    stopped = client(daemon, tools: [held_pay()])
    :ok = ready(stopped)
    # The connection gets no turn to cancel the stream before it is told to stop.
    :sys.suspend(Module.concat(stopped, Connection))
    stop_supervised!(stopped)

    assert {:ok, %{text: "Done: paid 1 | paid 2"}} =
             run(client(daemon, tools: [instant_pay()]), "pay twice", agent: payer())
  end

  test "tools that the sidecar refuses fail the calls that need them", %{daemon: daemon} do
    client = client(daemon, tools: [tool("bad", [args: %{type: "string"}], &{:ok, &1})])
    assert {:error, %Error{code: :invalid_request}} = run(client, "hi")
  end
end
