defmodule WatcherTest do
  use ExUnit.Case

  alias Watcher.Grpc

  @example Path.expand("../../../examples/elixir-watcher", __DIR__)
  @config File.read!("#{@example}/sidecar.yaml")

  test "runs an agent with a tool, and prints what its README shows" do
    daemon = Daemon.new(@config, Daemon.free_address())
    watcher = watcher(daemon, ["demo", "How many A-1 are left?"])
    assert_receive {^watcher, {:data, {:eol, "waiting for the sidecar"}}}
    Daemon.start(daemon)

    assert {0, lines} = finish(watcher)
    assert Enum.any?(lines, &(&1 =~ ~s(task_settled done "In the warehouse: 12 of A-1")))
    assert File.read!("#{@example}/README.md") =~ "```text\n#{Enum.join(lines, "\n")}\n```"
  end

  test "resumes after kill -9 with no event lost or repeated, and escapes text" do
    daemon = Daemon.start(Daemon.new(@config))
    call(daemon, "RuntimeService/CreateSession", [{1, "s"}])
    watcher = watcher(daemon, ["s"])
    run = &call(daemon, "RunService/Run", [{3, &1}, {5, "s"}])

    run.("before")
    before = lines_until(watcher, "task_settled")
    daemon |> Daemon.signal("KILL") |> Daemon.start()
    run.("after\n\e[2J" <> String.duplicate("x", 300_000))
    call(daemon, "RuntimeService/CloseHandle", [{1, "s"}])

    assert {0, later} = finish(watcher)
    assert {0, before ++ later} == finish(watcher(daemon, ["s"]))
    assert Enum.any?(later, &(&1 =~ ~S(task_started "after\n\e[2Jxxx)))
    sequences = Enum.map(before ++ later, &elem(Integer.parse(&1), 0))
    assert sequences == Enum.to_list(1..length(sequences))
  end

  test "prints steering and compaction" do
    config = """
    listen: ${TOOLNEXUS_ADDRESS}
    store: sqlite:///sidecar.db
    models:
      default:
        style: scripted
        rules: [{when: {prompt: stall}, say: late, delay_ms: 600000}, {say: gist}]
    agents:
      assistant: {compaction: {at_tokens: 2000, keep_tokens: 100}}
    """

    daemon = Daemon.start(Daemon.new(config))
    long = String.duplicate("word ", 1200)
    for _ <- 1..2, do: call(daemon, "RunService/Run", [{3, long}, {5, "s"}])

    steer = 4
    wake = [{1, "s"}, {2, "root/assistant.1"}, {4, steer}]

    for prompt <- ["stall", "hurry"],
        do: call(daemon, "RuntimeService/Wake", [{3, prompt} | wake])

    lines = lines_until(watcher(daemon, ["s"]), ~s(steered "hurry"))
    assert Enum.any?(lines, &(&1 =~ ~s(compacted "gist")))
  end

  test "sends the token, and fails with the cause where it is refused" do
    auth = "auth: {tokens: [{token: a-long-test-token, scopes: [control]}]}\n"
    daemon = Daemon.start(Daemon.new(@config <> auth))

    assert {1, ["gRPC status 16: " <> _]} = finish(watcher(daemon, ["nobody"]))

    assert {1, ["gRPC status 5: " <> cause]} =
             finish(watcher(daemon, ["nobody"], "a-long-test-token"))

    assert cause =~ "nobody"
    assert {2, ["TOOLNEXUS_ADDRESS is not" <> _]} = finish(watcher(%{address: "no-port"}, ["s"]))
  end

  defp call(daemon, method, request) do
    System.put_env("TOOLNEXUS_ADDRESS", daemon.address)
    assert {{:ok, _}, _} = ExUnit.CaptureIO.with_io(:stderr, fn -> Grpc.call(method, request) end)
  after
    System.delete_env("TOOLNEXUS_ADDRESS")
  end

  defp watcher(daemon, arguments, token \\ "") do
    env = [TOOLNEXUS_ADDRESS: daemon.address, TOOLNEXUS_TOKEN: token]

    port =
      Port.open({:spawn_executable, System.find_executable("elixir")}, [
        :binary,
        :exit_status,
        :stderr_to_stdout,
        line: 65_536,
        args: ["#{@example}/watcher.exs" | arguments],
        env: for({name, value} <- env, do: {to_charlist(name), to_charlist(value)})
      ])

    {:os_pid, pid} = Port.info(port, :os_pid)

    on_exit({:watcher, port}, fn ->
      System.cmd("sh", ["-c", "kill -KILL #{pid}"], stderr_to_stdout: true)
    end)

    port
  end

  defp lines_until(watcher, text) do
    line = next(watcher)
    if line =~ text, do: [line], else: [line | lines_until(watcher, text)]
  end

  defp finish(watcher, lines \\ []) do
    case next(watcher) do
      status when is_integer(status) -> {status, Enum.reverse(lines)}
      line -> finish(watcher, [line | lines])
    end
  end

  defp next(watcher) do
    assert_receive {^watcher, message}

    case message do
      {:data, {:eol, "waiting for the sidecar"}} ->
        next(watcher)

      {:data, {:eol, line}} ->
        line

      {:exit_status, status} ->
        on_exit({:watcher, watcher}, fn -> :already_ended end)
        status
    end
  end
end
