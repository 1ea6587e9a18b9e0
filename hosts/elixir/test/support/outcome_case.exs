defmodule OutcomeCase do
  @moduledoc "What the tests of `require_outcome` share. Each test has a daemon of its own."

  use ExUnit.CaseTemplate

  import SidecarCase

  alias ToolnexusSidecar.Runtime

  using options do
    quote do
      use SidecarCase, unquote(options)
      import OutcomeCase
    end
  end

  setup do
    daemon = impatient_daemon()
    %{daemon: daemon, caller: client(daemon)}
  end

  @doc "The options of a run whose agent must not guess the outcome of `pay`."
  def exact(options \\ []), do: [agent: payer(require_outcome: ["pay"])] ++ options

  @doc "Starts a client that serves one tool, and returns once the sidecar has it."
  def host(daemon, tool, options \\ []) do
    host = client(daemon, [tools: [tool]] ++ options)
    :ok = ToolnexusSidecar.ready(host)
    host
  end

  @doc "A tool that leaves every outcome open."
  def unsure_pay(options \\ []), do: pay(options, fn _ -> {:unknown, "the bank is silent"} end)

  @doc """
  A tool that outlives a stop. It tells the test `{:paying, pid, invocation}` and then, once it is
  stopped, `:stopped`. It returns what it is sent after that. A call of one cent is unsure at once.
  """
  def stubborn_pay(options \\ []) do
    test = self()

    pay(options, fn
      %{cents: 1}, _invocation ->
        {:unknown, "the bank is silent"}

      _args, invocation ->
        Process.flag(:trap_exit, true)
        send(test, {:paying, self(), invocation})
        receive do: ({:EXIT, _, :shutdown} -> send(test, :stopped))
        receive do: ({:return, result} -> result)
    end)
  end

  @doc "A lookup that tells the test `{:asked, pid, question}`, and calls what it is then sent."
  def held_lookup do
    test = self()

    fn question ->
      send(test, {:asked, self(), question})
      receive do: (reply -> reply.())
    end
  end

  @doc "Runs a prompt until it halts on a Request of the kind `outcome`."
  def halt(client, prompt \\ "pay", options \\ []) do
    assert {:ok, %{pending: %{kind: "outcome"}} = result} =
             ToolnexusSidecar.run(client, prompt, exact(options))

    result
  end

  @doc "Interrupts a task while its `stubborn_pay/1` runs, and returns the tool and its invocation."
  def interrupt_paying(client) do
    run = Task.async(fn -> ToolnexusSidecar.run(client, "pay", exact()) end)
    assert_receive {:paying, tool, invocation}
    :ok = Runtime.interrupt(client, {invocation.session_id, invocation.handle_id})
    assert {:error, %{code: :interrupted}} = Task.await(run, :infinity)
    assert_receive :stopped
    {tool, invocation}
  end

  @doc "Waits for the latest task of the handle that a result or an invocation names."
  def settled(client, %{session_id: session_id, handle_id: handle_id}) do
    {:ok, result} = Runtime.wait(client, {session_id, handle_id}, until_settled: true)
    result
  end
end
