defmodule OldSidecarTest do
  use SidecarCase, async: true

  alias ToolnexusSidecar.Transport.Preflight

  setup do
    daemon = Daemon.new(config())
    %{daemon: daemon, fake: FakeSidecar.start(daemon, 0), client: client(daemon)}
  end

  @cold [settings: [temperature: 0]]

  test "a new field is refused on every path, and is not sent", %{client: client, fake: fake} do
    refusals = [
      {"model", run(client, "hi", model: "default")},
      {"settings", run(client, "hi", @cold)},
      {"definition.settings", run(client, "hi", agent: @cold)},
      {"model", run(client, approve("r1"), session_id: "s", model: "default")},
      {"model", Enum.at(stream(client, "hi", model: "default"), 0)},
      {"definition.settings", Enum.at(stream(client, "hi", agent: @cold), 0)},
      {"agent.settings", Runtime.put_agent(client, [name: "a"] ++ @cold)},
      {"model", call(client, %V1.RunRequest{model: "default"})}
    ]

    for {field, refusal} <- refusals do
      assert {:error, %Error{code: :invalid_request, field: ^field, message: message}} = refusal
      assert message =~ ~r/^#{field} needs contract revision 1, .* has revision 0:/
    end

    assert FakeSidecar.methods(fake) == List.duplicate("GetVocabulary", length(refusals))
  end

  test "a new field in a plain map is refused too", %{client: client} do
    request = %V1.PutAgentRequest{agent: %{name: "a", settings: %{temperature: 1.0}}}

    ExUnit.CaptureIO.capture_io(:stderr, fn ->
      assert {:error, %Error{field: "agent.settings"}} = call(client, request)
    end)
  end

  test "a request without a new field costs no other RPC", %{client: client, fake: fake} do
    for unset <- [nil, [], [temperature: nil], %V1.ModelSettings{}] do
      options = [model: "", settings: unset, agent: [model: "default", settings: unset]]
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
