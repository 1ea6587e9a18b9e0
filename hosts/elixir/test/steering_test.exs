defmodule SteeringTest do
  use SidecarCase, async: true

  alias ToolnexusSidecar.Interrupter

  setup_all do: %{daemon: daemon()}

  # Each test starts with a task that waits for its tool.
  setup %{daemon: daemon} do
    host = client(daemon, tools: [held_pay()])
    session = unique()
    first = Task.async(fn -> run(host, "pay", agent: payer(), session_id: session) end)
    assert_receive {:paying, tool}

    client = client(daemon)
    :ok = ready(client)
    steer = [session_id: session, if_busy: :steer]
    %{client: client, session: session, first: first, tool: tool, steer: steer}
  end

  # Any Interrupt of the client's has been answered once it has no interrupter left.
  defp assert_task_finishes(%{client: client, session: session} = context) do
    eventually(fn -> Task.Supervisor.children(Interrupter.supervisor(client)) == [] end)
    send(context.tool, {:ok, "paid"})
    assert {:ok, %{status: "done", task: 1} = result} = Task.await(context.first, :infinity)
    assert prompts(client, {session, result.handle_id}) == ["pay", "in euros"]
    result
  end

  test "a steering run answers with the task that it steered", context do
    %{client: client, session: session} = context
    steering = Task.async(fn -> run(client, "in euros", context.steer) end)
    assert await_event(client, session, :steered).prompt == "in euros"

    send(context.tool, {:ok, "paid"})
    assert Task.await(steering, :infinity) == {:ok, assert_task_finishes(context)}
  end

  test "a wake steers too", %{client: client, session: session} = context do
    assert {:ok, %{task: 1, queued: false}} =
             Runtime.wake(client, {session, "root/assistant.1"}, "in euros", if_busy: :steer)

    assert_task_finishes(context)
  end

  test "a steering caller that is killed leaves the task running", context do
    %{client: client, session: session} = context
    caller = spawn_link(fn -> run(client, "in euros", context.steer) end)
    await_event(client, session, :steered)
    kill(caller)
    assert_task_finishes(context)
  end

  for detach <- [false, true] do
    test "so does one that times out, with detach: #{detach}", context do
      options = [timeout_ms: 1000, detach: unquote(detach)] ++ context.steer
      assert {:error, %Error{code: :run_timeout}} = run(context.client, "in euros", options)
      assert_task_finishes(context)
    end
  end

  test "so does a steering stream that is halted", context do
    items = stream(context.client, "in euros", context.steer)
    assert Enum.find(items, &match?({:event, %{kind: {:steered, _}}}, &1))
    assert_task_finishes(context)
  end

  test "a run that is sent again after a lost connection steers once", context do
    relay = Relay.start(context.daemon)
    distant = client(relay)
    steering = Task.async(fn -> run(distant, "in euros", context.steer) end)
    await_event(context.client, context.session, :steered)

    Relay.cut(relay)
    send(context.tool, {:ok, "paid"})
    assert {:ok, %{task: 1}} = Task.await(steering, :infinity)
    assert_task_finishes(context)
  end

  test "with no task to steer, the run has its own, which its exit interrupts", context do
    %{client: client} = context
    idle = unique()
    caller = spawn_link(fn -> run(client, "stall", session_id: idle, if_busy: :steer) end)
    await_event(client, idle, :task_started)
    kill(caller)
    assert await_event(client, idle, :task_settled).status == :TASK_STATUS_INTERRUPTED

    send(context.tool, {:ok, "paid"})
    assert {:ok, %{status: "done"}} = Task.await(context.first, :infinity)
  end
end
