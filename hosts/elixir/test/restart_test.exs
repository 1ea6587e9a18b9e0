defmodule RestartTest do
  use SidecarCase, async: true

  setup context do
    config = config() <> "limits: {host_grace_ms: #{context[:grace_ms] || 60_000}}\n"
    %{daemon: Daemon.start(Daemon.new(config)), session: unique()}
  end

  defp restart(daemon, signal \\ "KILL"), do: daemon |> Daemon.signal(signal) |> Daemon.start()

  defp tool_server(client) do
    {_, server, _, _} =
      List.keyfind(Supervisor.which_children(client), ToolnexusSidecar.Tools.Server, 0)

    server
  end

  test "a result from while the sidecar was dead is delivered, and the tool ran once", %{
    daemon: daemon
  } do
    client = client(daemon, tools: [held_pay()])
    run = Task.async(fn -> run(client, "pay", agent: payer()) end)
    assert_receive {:paying, tool}

    Daemon.signal(daemon, "KILL")
    send(tool, {:ok, "paid"})
    Daemon.start(daemon)

    assert {:ok, %{status: "done", text: "Done: paid"}} = Task.await(run, :infinity)
    refute_received {:paying, _}
  end

  @tag grace_ms: 3000
  test "a call that outlives kill -9 and the grace after it is claimed", %{daemon: daemon} do
    client = client(daemon, tools: [held_pay()])
    run = Task.async(fn -> run(client, "pay", agent: payer()) end)
    assert_receive {:paying, tool}

    restart(daemon)
    :ok = ready(client)
    assert Task.yield(run, 4000) == nil
    send(tool, {:ok, "paid"})

    assert {:ok, %{status: "done", text: "Done: paid"}} = Task.await(run, :infinity)
    refute_received {:paying, _}
  end

  @tag grace_ms: 100
  test "an invocation that is sent again while it runs does not run twice", %{daemon: daemon} do
    client = client(daemon, tools: [held_pay(idempotent: true)])
    run = Task.async(fn -> run(client, "pay", agent: payer()) end)
    assert_receive {:paying, tool}

    # The host misses the grace, so the sidecar queues a second attempt.
    server = tool_server(client)
    :sys.suspend(server)
    restart(daemon)

    eventually(fn ->
      {:ok, %{handles: [handle]}} = call(client, %V1.ListHandlesRequest{})
      handle.waiting_on == [:WAITING_ON_HOST]
    end)

    :sys.resume(server)
    refute_receive {:paying, _}, 1500
    send(tool, {:ok, "paid"})
    assert {:ok, %{status: "done", text: "Done: paid"}} = Task.await(run, :infinity)
  end

  for signal <- ["KILL", "TERM"] do
    test "a watch resumes after SIG#{signal} with no event lost or repeated", %{
      daemon: daemon,
      session: session
    } do
      client = client(daemon)
      {:ok, _} = run(client, "one", session_id: session)
      watcher = forward(watch(client, session))
      assert_receive {:item, %{kind: {:task_settled, _}}}

      restart(daemon, unquote(signal))
      {:ok, _} = run(client, "two", session_id: session)
      :ok = Runtime.close(client, {session, "root"})

      events = Task.await(watcher, :infinity)
      assert Enum.map(events, & &1.sequence) == Enum.to_list(1..length(events))
      assert events == Enum.to_list(watch(client, session))
    end
  end

  test "a watch does not resume into another session of the same id", %{
    daemon: daemon,
    session: session
  } do
    client = client(daemon)
    {:ok, _} = run(client, "one", session_id: session)

    replace = fn ->
      restart(daemon)
      :ok = Runtime.delete_session(client, session)
      for prompt <- ["two", "three"], do: {:ok, _} = run(client, prompt, session_id: session)
    end

    error =
      assert_raise Error, fn -> for %{sequence: 1} <- watch(client, session), do: replace.() end

    assert error.code == :not_found
  end

  test "a streamed run survives kill -9 in the middle of a reply", %{daemon: daemon} do
    reader = forward(stream(client(daemon), "recite"))
    assert_receive {:item, {:event, %{kind: {:text_delta, _}}}}
    restart(daemon)

    items = Task.await(reader, :infinity)
    assert {:ok, %{status: "done", text: text}} = List.last(items)
    sequences = for {:event, %{sequence: sequence}} <- items, sequence > 0, do: sequence
    assert sequences == Enum.sort(Enum.uniq(sequences))

    shown =
      for {:event, %{kind: kind}} <- items, reduce: "" do
        shown ->
          case kind do
            {:text_delta, delta} -> shown <> delta.text
            {:model_retried, _} -> ""
            _ -> shown
          end
      end

    assert shown != "" and String.starts_with?(text, shown)
  end

  test "a run that was abandoned during an outage is interrupted after it", %{
    daemon: daemon,
    session: session
  } do
    client = client(daemon)
    caller = spawn_link(fn -> run(client, "stall", session_id: session) end)
    await_event(client, session, :task_started)

    Daemon.signal(daemon, "KILL")
    kill(caller)
    Daemon.start(daemon)
    assert await_event(client, session, :task_settled).status == :TASK_STATUS_INTERRUPTED
  end

  test "after a restart with an empty store, a run waits for the tools again", %{daemon: daemon} do
    client = client(daemon, tools: [instant_pay()])
    :ok = ready(client)
    Daemon.signal(daemon, "KILL")
    Enum.each(Path.wildcard("#{daemon.dir}/sidecar.db*"), &File.rm!/1)
    eventually(fn -> match?(%{reader: nil}, :sys.get_state(tool_server(client))) end)

    # The sidecar is back before this host's tools are.
    :sys.suspend(tool_server(client))
    :ok = ready(client(Daemon.start(daemon)))
    run = Task.async(fn -> run(client, "pay", agent: payer()) end)
    assert Task.yield(run, 500) == nil

    :sys.resume(tool_server(client))
    assert {:ok, %{text: "Done: paid 5"}} = Task.await(run, :infinity)
  end

  test "watch_handles reports only what changed during an outage", %{daemon: daemon} do
    client = client(daemon)
    for session <- ["stays", "goes"], do: {:ok, _} = run(client, "hi", session_id: session)

    outage = fn ->
      restart(daemon)
      :ok = Runtime.delete_session(client, "goes")
    end

    items =
      watch_handles(client, states: ["idle"])
      |> Stream.with_index()
      |> Stream.each(fn {_, index} -> if index == 2, do: outage.() end)
      |> Stream.map(&elem(&1, 0))
      |> Enum.take(5)

    assert [{:handle, _}, {:handle, _}, :synced, {:removed, %{session_id: "goes"}}, :synced] =
             items
  end
end
