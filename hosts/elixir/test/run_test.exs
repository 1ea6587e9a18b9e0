defmodule RunTest do
  use SidecarCase, async: true

  setup_all do: %{daemon: daemon()}

  setup %{daemon: daemon} do
    client = client(daemon, tools: [instant_pay()])
    # A run's deadline also covers the wait for the sidecar and the tools, before there is a task.
    :ok = ready(client)
    %{client: client, session: unique()}
  end

  @careful [tools: ["pay"], require_approval: ["pay"]]

  test "an agent calls a tool with exact arguments", %{client: client} do
    assert {:ok, result} = run(client, "pay a fortune", agent: payer())
    assert %{status: "done", limit: nil, text: "Done: paid 9007199254740993"} = result
    assert_received {:paid, 9_007_199_254_740_993}
  end

  test "wait_for releases only the call that it approves", %{client: client} do
    wait_for = fn request ->
      if Jason.decode!(request.data_json)["args"]["cents"] == 2,
        do: approve(request),
        else: decline(request)
    end

    assert {:ok, %{status: "done", tool_calls: [first, _]}} =
             run(client, "pay twice", agent: @careful, wait_for: wait_for)

    assert first.error_code == :ERROR_CODE_TOOL_DENIED
    assert_received {:paid, 2}
    refute_received {:paid, _}
  end

  test "a pending run continues with an Answer", %{client: client} do
    assert {:ok, %{status: "pending"} = result} =
             run(client, "pay", agent: @careful, wait_for: fn _ -> :pending end)

    refute_received {:paid, _}
    answer = approve(pending_of(result), actor: "ops")

    assert {:ok, %{status: "done", text: "Done: paid 5"}} =
             run(client, answer, session_id: result.session_id)
  end

  test "a wait_for that gives no Answer pays nothing and interrupts the run", %{
    client: client,
    session: session
  } do
    for wrong <- [true, approve("another-request")], session = session <> unique() do
      assert_raise ArgumentError, ~r/:wait_for must return/, fn ->
        run(client, "pay", agent: @careful, session_id: session, wait_for: fn _ -> wrong end)
      end

      assert await_event(client, session, :task_settled).status == :TASK_STATUS_INTERRUPTED
    end

    refute_received {:paid, _}
  end

  test "an approval that expired meanwhile pays nothing, and the run goes on", %{
    client: client,
    session: session
  } do
    late = fn request ->
      await_event(client, session, :request_answered)
      approve(request)
    end

    agent = [approval_timeout_ms: 500] ++ @careful

    assert {:ok, %{status: "done", tool_calls: [call]}} =
             run(client, "pay", agent: agent, session_id: session, wait_for: late)

    assert call.error_code == :ERROR_CODE_TOOL_DENIED
    refute_received {:paid, _}
  end

  test "a Request that someone else answered first goes on with their Answer", %{
    client: client,
    session: session
  } do
    second = fn request ->
      :ok = Runtime.resume(client, session, decline(request, actor: "ops"))
      approve(request)
    end

    assert {:ok, %{status: "done", tool_calls: [call]}} =
             run(client, "pay", agent: @careful, session_id: session, wait_for: second)

    assert call.error_code == :ERROR_CODE_TOOL_DENIED
    refute_received {:paid, _}
  end

  test "an approval past the run's deadline pays nothing", %{client: client, session: session} do
    late = fn request ->
      Process.sleep(1000)
      approve(request)
    end

    options = [agent: @careful, session_id: session, wait_for: late, timeout_ms: 1000]
    assert {:error, %Error{code: :run_timeout}} = run(client, "pay", options)
    assert await_event(client, session, :task_settled).status == :TASK_STATUS_INTERRUPTED
    refute_received {:paid, _}
  end

  test "sub-agents fan out, and their approvals reach wait_for", %{client: client} do
    :ok = Runtime.put_agent(client, [name: "payer", does: "pays"] ++ @careful)

    assert {:ok, %{status: "done", text: "Done: Done: paid 5 | Done: paid 9007199254740993"}} =
             run(client, "go", agent: [name: "lead", team: ["payer"]], wait_for: &approve/1)
  end

  test "a budget stop is incomplete, with its limit and no output", %{client: client} do
    assert {:ok, %{status: "incomplete", limit: "maxToolCalls", output: nil}} =
             run(client, "pay", agent: payer(budget: [max_tool_calls: 0]), output: [ok: :boolean])

    refute_received {:paid, _}
  end

  test "output is typed, and an answer that does not fit is never done", %{client: client} do
    assert {:ok, %{output: %{mood: :angry}}} =
             run(client, "Classify", output: [mood: {:enum, [:happy, :angry]}])

    assert {:ok, %{status: "incomplete", limit: "completion"}} =
             run(client, "Classify", output: [mood: :integer])

    :ok = Runtime.put_agent(client, name: "loose")

    assert {:error, %Error{code: :invalid_output, task: 1} = error} =
             run(client, "Classify", agent: "loose", output: [mood: :integer])

    assert error.message =~ "$.mood"
  end

  test "a repeated key does not run again", %{client: client} do
    options = [agent: payer(), idempotency_key: unique()]
    assert run(client, "pay", options) == run(client, "pay", options)
    assert_received {:paid, 5}
    refute_received {:paid, _}

    assert {:error, %Error{code: :conflict, field: "idempotency_key"}} =
             run(client, "other", options)
  end

  test "a run's deadline is an error that locates its task", %{client: client, session: session} do
    assert {:error, %Error{code: :run_timeout, session_id: ^session, task: 1} = error} =
             run(client, "stall", session_id: session, timeout_ms: 100)

    assert {:ok, %{status: "interrupted"}} = Runtime.wait(client, {session, error.handle_id})
  end

  for detach <- [false, true] do
    test "a deadline after an approval interrupts the run, with detach: #{detach}", context do
      %{client: client, session: session} = context
      options = [agent: @careful, wait_for: &approve/1, timeout_ms: 1500, detach: unquote(detach)]

      assert {:error, %Error{code: :run_timeout, task: 1} = error} =
               run(client, "pay and stall", [session_id: session] ++ options)

      assert {:ok, %{status: "interrupted"}} =
               Runtime.wait(client, {session, error.handle_id}, timeout_ms: 10_000)
    end
  end

  test "a refusal is typed, and last in a stream", %{client: client} do
    assert {:error, %Error{code: :not_found, message: message}} =
             run(client, "hi", agent: "nobody")

    assert message =~ "nobody"

    assert [{:error, %Error{code: :not_found}}] =
             Enum.to_list(stream(client, "hi", agent: "nobody"))
  end

  test "a misspelled option raises at any depth", %{client: client} do
    for options <- [
          [waitfor: 1],
          [agent: [require_aproval: ["pay"]]],
          [agent: [budget: [max_token: 1]]],
          [settings: [temprature: 1]],
          [agent: [compaction: [at_token: 1]]],
          [include_drafts: true],
          [agent: [settings: [max_tokens: 1]]]
        ] do
      assert_raise ArgumentError, ~r/unknown or repeated/, fn -> run(client, "pay", options) end
    end
  end

  test "a stream has each event once across an approval", %{client: client} do
    items = Enum.to_list(stream(client, "pay twice", agent: @careful, wait_for: &approve/1))
    assert {:ok, %{status: "done", text: "Done: paid 1 | paid 2"}} = List.last(items)

    sequences = for {:event, %{sequence: sequence}} <- items, sequence > 0, do: sequence
    assert sequences == Enum.sort(Enum.uniq(sequences))
    kinds = Enum.frequencies(for {:event, %{kind: {kind, _}}} <- items, do: kind)
    assert %{request_opened: 2, request_answered: 2, tool_finished: 2, task_settled: 1} = kinds
  end

  test "halting a stream interrupts its run", %{client: client, session: session} do
    assert [{:event, _}] = Enum.take(stream(client, "stall", session_id: session), 1)
    assert await_event(client, session, :task_settled).status == :TASK_STATUS_INTERRUPTED
  end

  test "a caller that is killed interrupts its run, unless it is detached", %{client: client} do
    [detached, attached] =
      for detach <- [true, false], session = unique() do
        caller = spawn_link(fn -> run(client, "stall", session_id: session, detach: detach) end)
        await_event(client, session, :task_started)
        kill(caller)
        session
      end

    assert await_event(client, attached, :task_settled).status == :TASK_STATUS_INTERRUPTED

    assert {:ok, %{status: "timeout"}} =
             Runtime.wait(client, {detached, "root/assistant.1"}, timeout_ms: 200)
  end

  test "an Interrupt that overtakes its Run still stops it", %{client: client} do
    request = %V1.RunRequest{input: {:prompt, "stall"}, idempotency_key: unique()}
    interrupter = ToolnexusSidecar.Interrupter.start(client, request)
    ToolnexusSidecar.Interrupter.interrupt(interrupter, 200)
    assert {:error, %Error{code: :interrupted}} = call(client, request)
  end
end
