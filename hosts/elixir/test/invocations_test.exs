defmodule InvocationsTest do
  # The orders of events that a real sidecar gives only in a race.
  use SidecarCase, async: true

  alias ToolnexusSidecar.Tools.Invocations

  setup do
    daemon = Daemon.new(config())
    tools = [pay(fn _ -> {:error, "gave up"} end)]
    fake = FakeSidecar.start(daemon, 1)
    %{fake: fake, invocations: Invocations.new(client(daemon, tools: tools))}
  end

  defp invocation(seconds_left) do
    deadline = Google.Protobuf.from_datetime(DateTime.add(DateTime.utc_now(), seconds_left))
    %{FakeSidecar.invocation() | id: "due in #{seconds_left}", deadline: deadline}
  end

  # Plays the server's part until the invocation is no longer held.
  defp run_to_end(invocations, invocation) do
    Process.flag(:trap_exit, true)

    Invocations.run(invocations, invocation)
    |> Stream.iterate(fn invocations ->
      receive do
        {:result, pid, result} -> Invocations.returned(invocations, pid, result)
        {:EXIT, pid, reason} -> Invocations.exited(invocations, pid, reason)
      end
    end)
    |> Enum.find(&Invocations.empty?/1)
  end

  test "an error at the deadline is not sent, though no cancel has come yet", context do
    run_to_end(context.invocations, invocation(0))
    refute "CompleteToolCall" in FakeSidecar.methods(context.fake)

    run_to_end(context.invocations, invocation(3600))
    assert "CompleteToolCall" in FakeSidecar.methods(context.fake)
  end

  test "an invocation that arrives after its lookup does not run", %{invocations: invocations} do
    late = invocation(3600)
    refute Invocations.empty?(Invocations.run(invocations, late))
    assert Invocations.empty?(Invocations.run(Invocations.finish(invocations, late.id), late))
  end
end
