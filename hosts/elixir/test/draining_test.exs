defmodule DrainingTest do
  use SidecarCase, async: true

  @deploys 30
  @callers 8

  # Starts a host, and returns once it has run a call.
  defp deploy(daemon, number) do
    test = self()

    tool =
      pay(fn _, invocation ->
        send(test, {:ran, invocation.id})
        send(test, {:serving, number})
        {:ok, "paid"}
      end)

    host = client(daemon, tools: [tool], drain_ms: 60_000)
    assert_receive {:serving, ^number}
    host
  end

  # Runs one task after another until it is sent `:stop`, and returns their calls.
  defp keep_calling(client, calls) do
    {:ok, %{status: "done"} = result} = run(client, "pay twice", agent: payer())
    calls = result.tool_calls ++ calls

    receive do
      :stop -> calls
    after
      0 -> keep_calling(client, calls)
    end
  end

  defp ran do
    receive do
      {:ran, id} -> [id | ran()]
    after
      0 -> []
    end
  end

  test "graceful deploys under load lose no call and run none twice" do
    daemon = impatient_daemon()
    registering = client(daemon, tools: [held_pay()], drain_ms: 60_000)
    :ok = ready(registering)
    stop_supervised!(registering)

    client = client(daemon)
    callers = for _ <- 1..@callers, do: Task.async(fn -> keep_calling(client, []) end)

    # Half of the deploys overlap, and the others leave a gap without a host.
    Enum.reduce(1..@deploys, deploy(daemon, 0), fn number, old ->
      if rem(number, 2) == 0 do
        tap(deploy(daemon, number), fn _ -> stop_supervised!(old) end)
      else
        stop_supervised!(old)
        deploy(daemon, number)
      end
    end)

    for caller <- callers, do: send(caller.pid, :stop)
    calls = Enum.concat(Task.await_many(callers, :infinity))
    assert Enum.uniq(Enum.map(calls, & &1.result.outcome)) == [{:output, "paid"}]

    ids = ran()
    assert length(ids) == length(calls)
    assert ids == Enum.uniq(ids)
  end

  test "a cancel still reaches a host that is draining" do
    daemon = daemon()
    caller = client(daemon)
    host = client(daemon, tools: [held_pay()], drain_ms: 600_000)
    :ok = ready(host)
    running = spawn_link(fn -> run(caller, "pay", agent: payer()) end)
    assert_receive {:paying, tool}
    ref = Process.monitor(tool)

    stopping = stop_tools(host)
    eventually(fn -> listed_pay(caller).connected_hosts == 0 end)
    kill(running)
    assert_receive {:DOWN, ^ref, _, _, :shutdown}
    assert :ok = Task.await(stopping, :infinity)
  end

  for {revision, cause} <- [{0, "gives no stream id"}, {1, "refuses DrainTools"}] do
    test "where the sidecar #{cause}, a stream without tools claims the running calls" do
      daemon = Daemon.new(config())
      fake = FakeSidecar.start(daemon, unquote(revision))
      FakeSidecar.invoke_on_connect(fake)
      host = client(daemon, tools: [held_pay()], drain_ms: 600_000)
      assert_receive {:paying, tool}

      stopping = stop_tools(host)
      broken = %V1.BrokenStream{stream_id: "elsewhere", invocations_read: 1}

      claim = %V1.ServeToolsRequest{
        running_invocation_ids: [FakeSidecar.invocation().id],
        broken_stream: Enum.at([nil, broken], unquote(revision))
      }

      eventually(fn -> FakeSidecar.last_body(fake) == Protobuf.encode(claim) end)
      send(tool, {:ok, "paid"})
      assert :ok = Task.await(stopping, :infinity)

      drain = Enum.at([[], ~w(GetVocabulary DrainTools)], unquote(revision))

      assert FakeSidecar.methods(fake) ==
               ["ServeTools"] ++ drain ++ ~w(ServeTools CompleteToolCall)

      refute_received {:paying, _}
    end
  end

  # Begins what stopping the client begins, in a task that ends once the tools have drained.
  defp stop_tools(host),
    do: Task.async(fn -> Supervisor.terminate_child(host, ToolnexusSidecar.Tools.Server) end)
end
