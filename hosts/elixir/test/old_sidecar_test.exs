defmodule OldSidecarTest do
  use SidecarCase, async: true

  alias ToolnexusSidecar.Tool
  alias ToolnexusSidecar.Tools.Delivery
  alias ToolnexusSidecar.Transport.Preflight

  setup do
    daemon = Daemon.new(config())
    %{daemon: daemon, fake: FakeSidecar.start(daemon, 0), client: client(daemon)}
  end

  @cold [settings: [temperature: 0]]
  @files [attachments: [[media_type: "text/plain", data: "hi"]]]
  @handle {"s", "root/a.1"}

  defp raised(stream), do: {:error, assert_raise(Error, fn -> Enum.to_list(stream) end)}

  test "a new field is refused on every path, and is not sent", %{client: client, fake: fake} do
    refusals = [
      {"model", run(client, "hi", model: "default")},
      {"settings", run(client, "hi", @cold)},
      {"definition.settings", run(client, "hi", agent: @cold)},
      {"model", run(client, approve("r1"), session_id: "s", model: "default")},
      {"model", Enum.at(stream(client, "hi", model: "default"), 0)},
      {"definition.settings", Enum.at(stream(client, "hi", agent: @cold), 0)},
      {"agent.settings", Runtime.put_agent(client, [name: "a"] ++ @cold)},
      {"model", call(client, %V1.RunRequest{model: "default"})},
      {"attachments", run(client, "hi", @files)},
      {"attachments", Runtime.wake(client, @handle, "hi", @files)},
      {"history", run(client, "hi", history: [entries: []])},
      {"history", Runtime.spawn(client, "a", history: [fork: [handle_id: "root/a.1"]])},
      {"handle_id", run(client, "hi", session_id: "s", handle_id: "root/a.1")},
      {"retry", run(client, :retry, session_id: "s")},
      {"retry", Runtime.wake(client, @handle, :retry)},
      {"definition.compaction", run(client, "hi", agent: [compaction: [disabled: true]])},
      {"include_drafts", Enum.at(stream(client, "hi", include_drafts: true), 0)},
      {"include_drafts", raised(watch(client, "s", include_drafts: true))},
      {"definition.require_outcome", run(client, "hi", agent: [require_outcome: ["pay"]])},
      {"answer.arguments_json", run(client, approve("r1", args: %{}), session_id: "s")},
      {"answer.message", Runtime.resume(client, "s", decline("r1", message: "no"))},
      {"account", run(client, "hi", account: "acme")},
      {"account", Runtime.spawn(client, "a", account: "acme")},
      {"account", Runtime.create_session(client, account: "acme")}
    ]

    for {field, refusal} <- refusals do
      assert {:error, %Error{code: :invalid_request, field: ^field, message: message}} = refusal
      assert message =~ ~r/^#{field} needs contract revision 1, .* has revision 0:/
    end

    assert FakeSidecar.methods(fake) == List.duplicate("GetVocabulary", length(refusals))
  end

  test "so is a new enum value or RPC", %{client: client, fake: fake} do
    refusals = [
      {"IF_BUSY_STEER", "if_busy", run(client, "hi", if_busy: :steer)},
      {"IF_BUSY_STEER", "if_busy", Runtime.wake(client, @handle, "hi", if_busy: :steer)},
      {"IF_BUSY_STEER", "if_busy", call(client, %V1.WakeRequest{if_busy: 4})},
      {"PutSchedule", nil, Runtime.put_schedule(client, @handle, name: "n", prompt: "hi")},
      {"DeleteSchedule", nil, Runtime.delete_schedule(client, @handle, "n")},
      {"UpdateSession", nil, Runtime.update_session(client, "s", set_labels: [a: 1])},
      {"ListSessions", nil, raised(Runtime.stream_sessions(client))},
      {"GetAttachment", nil, Runtime.get_attachment(client, "s", "00")},
      {"GetModelRequest", nil, Runtime.get_model_request(client, @handle, 1)},
      {"DeleteAgent", nil, Runtime.delete_agent(client, "a")},
      {"DeleteTool", nil, Runtime.delete_tool(client, "pay")},
      {"DrainTools", nil, call(client, %V1.DrainToolsRequest{stream_id: "1"})},
      {"PutAccount", nil, Runtime.put_account(client, id: "acme")},
      {"GetAccount", nil, Runtime.get_account(client, "acme")},
      {"DeleteAccount", nil, Runtime.delete_account(client, "acme")},
      {"ListAccounts", nil, raised(Runtime.stream_accounts(client))},
      {"ListSpend", nil, raised(Runtime.stream_spend(client))}
    ]

    for {name, field, refusal} <- refusals do
      assert {:error, %Error{code: :invalid_request, field: ^field, message: message}} = refusal
      assert message =~ ~r/^#{name} needs contract revision 1, .* has revision 0:/
    end

    assert FakeSidecar.methods(fake) == List.duplicate("GetVocabulary", length(refusals))
  end

  test "a tool with a version is not registered", %{daemon: daemon, fake: fake} do
    host = client(daemon, tools: [held_pay(version: "2")])
    assert {:error, %Error{code: :invalid_request, field: "tools.version"}} = ready(host)
    assert {:error, %Error{field: "tools.version"}} = run(host, "pay", agent: payer())
    assert Enum.uniq(FakeSidecar.methods(fake)) == ["GetVocabulary"]
  end

  test "a result with attachments is replaced by an error", %{client: client, fake: fake} do
    result = Tool.result!({:ok, "paid", @files})
    assert :ok = Delivery.deliver(client, %V1.Invocation{id: "i", session_id: "s"}, result)

    assert FakeSidecar.methods(fake) == ["GetVocabulary", "CompleteToolCall"]
    request = V1.CompleteToolCallRequest.decode(eventually(fn -> FakeSidecar.last_body(fake) end))
    assert %{attachments: [], outcome: {:error, text}} = request.result
    assert text =~ "result.attachments needs contract revision 1"
  end

  test "a new field in a plain map is refused too", %{client: client} do
    request = %V1.PutAgentRequest{agent: %{name: "a", settings: %{temperature: 1.0}}}

    ExUnit.CaptureIO.capture_io(:stderr, fn ->
      assert {:error, %Error{field: "agent.settings"}} = call(client, request)
    end)
  end

  test "a request without a new field costs no other RPC", %{client: client, fake: fake} do
    for unset <- [nil, [], [temperature: nil], %V1.ModelSettings{}] do
      agent = [model: "default", settings: unset, compaction: []]
      options = [model: "", settings: unset, attachments: [], history: nil, agent: agent]
      assert {:ok, _} = run(client, "hi", options)
      assert [{:ok, _}] = Enum.to_list(stream(client, "hi", options))
      assert :ok = Runtime.put_agent(client, name: "a", settings: unset)
    end

    assert Enum.frequencies(FakeSidecar.methods(fake)) ==
             %{"Run" => 4, "StreamRun" => 4, "PutAgent" => 4}
  end

  test "an upgrade and a rollback count at once", %{client: client, daemon: daemon, fake: fake} do
    assert {:error, %Error{code: :invalid_request, field: "settings"}} = run(client, "hi", @cold)

    FakeSidecar.stop(fake)
    Daemon.start(daemon)
    assert {:ok, %{status: "done", model: "scripted"}} = run(client, "hi", @cold)

    fake = FakeSidecar.start(Daemon.signal(daemon, "KILL"), 0)
    assert {:error, %Error{code: :invalid_request, field: "settings"}} = run(client, "hi", @cold)
    assert FakeSidecar.methods(fake) == ["GetVocabulary"]
  end

  test "so do those behind a connection that stays", %{client: client, fake: fake} do
    for {revision, outcome} <- [{0, :error}, {1, :ok}, {0, :error}, {2, :ok}] do
      FakeSidecar.set_revision(fake, revision)
      assert {^outcome, _} = run(client, "hi", @cold)
    end

    assert FakeSidecar.methods(fake) ==
             ~w(GetVocabulary GetVocabulary Run GetVocabulary GetVocabulary Run)
  end

  test "a run is not repeated to the older sidecar that replaces its own", context do
    %{client: client, daemon: daemon, fake: fake} = context
    FakeSidecar.stop(fake)
    Daemon.start(daemon)
    run = Task.async(fn -> run(client, "stall", [session_id: "s"] ++ @cold) end)
    await_event(client, "s", :task_started)

    fake = FakeSidecar.start(Daemon.signal(daemon, "KILL"), 0)

    assert {:error, %Error{code: :invalid_request, field: "settings"} = error} =
             Task.await(run, :infinity)

    assert is_binary(error.idempotency_key)
    refute "Run" in FakeSidecar.methods(fake)
  end

  test "an answer does not hold for a later connection", context do
    %{client: client, daemon: daemon, fake: fake} = context
    FakeSidecar.set_revision(fake, 1)

    # The request is built once more between the answer and the sending.
    build = fn ->
      if FakeSidecar.methods(fake) == ["GetVocabulary"] do
        FakeSidecar.stop(fake)
        send(self(), {:replaced, FakeSidecar.start(daemon, 0)})
        :ok = ready(client)
      end

      %V1.RunRequest{model: "default"}
    end

    assert {:error, %Error{code: :unavailable}} = Preflight.open(client, build)
    assert_received {:replaced, older}
    :ok = ready(client)
    refute "Run" in FakeSidecar.methods(older)
  end

  test "the wait for the revision ends at a run's deadline", %{client: client, fake: fake} do
    FakeSidecar.set_revision(fake, :silent)
    {:ok, _} = channel(client)

    {microseconds, outcome} = :timer.tc(fn -> run(client, "hi", [timeout_ms: 300] ++ @cold) end)
    assert {:error, %Error{code: :run_timeout, task: nil, message: message}} = outcome
    assert message =~ "revision"
    assert microseconds < 15_000_000
    refute "Run" in FakeSidecar.methods(fake)
  end

  test "the check needs no scope of its own, and hides no refusal of a token" do
    auth = """
    auth:
      tokens:
        - {token: a-control-test-token, scopes: [control]}
        - {token: a-watch-test-token, scopes: [watch]}
    """

    daemon = Daemon.start(Daemon.new(config() <> auth))
    run = &run(client(daemon, token: &1, retry_ms: :infinity), "hi", @cold)

    assert {:ok, %{status: "done"}} = run.("a-control-test-token")
    assert {:error, %Error{code: :forbidden, message: "Run " <> _}} = run.("a-watch-test-token")
    assert {:error, %Error{code: :unauthenticated}} = run.("wrong")
  end
end
