defmodule ModelTest do
  use SidecarCase, async: true

  setup do: %{client: client(remote_daemon(), tools: [instant_pay()]), session: unique()}

  test "a run's model and settings hold for that run alone", %{client: client, session: session} do
    settings = [temperature: 0, max_output_tokens: 77, reasoning_effort: :high]
    options = [session_id: session, model: "remote", settings: settings]

    assert {body, {:ok, %{text: "hello"}}} = exchange(fn -> run(client, "hi", options) end)
    assert %{"model" => "house-model", "reasoning_effort" => "high"} = body
    assert body["temperature"] == 0
    assert body["max_tokens"] == 77

    assert {:ok, %{model: "scripted"}} = run(client, "hi", session_id: session)
    assert {:error, %Error{code: :not_found}} = run(client, "hi", model: "absent")

    assert {:error, %Error{code: :invalid_request, field: "settings.temperature"}} =
             run(client, "hi", settings: [temperature: -1])
  end

  test "an agent's settings are used, under those of a run", %{client: client} do
    agent = [
      name: "calm",
      model: "remote",
      settings: [temperature: 0.25, reasoning_effort: "low"]
    ]

    :ok = Runtime.put_agent(client, agent)

    for who <- ["calm", agent] do
      assert {%{"temperature" => 0.25, "reasoning_effort" => "low"}, {:ok, _}} =
               exchange(fn -> run(client, "hi", agent: who) end)

      items = stream(client, "hi", agent: who, settings: [temperature: 0.5])

      assert {%{"temperature" => 0.5, "reasoning_effort" => "low"}, {:ok, _}} =
               exchange(fn -> Enum.at(items, -1) end)
    end
  end

  test "a run keeps its model and settings across an Answer", %{client: client} do
    choice = [model: "remote", settings: [temperature: 0.5]]
    options = [agent: payer(require_approval: ["pay"])] ++ choice
    pay = Provider.pay()

    for repeated <- [[], choice] do
      {_, {:ok, pending}} = exchange(pay, fn -> run(client, "pay", options) end)
      answer = &run(client, approve(pending_of(pending)), [session_id: pending.session_id] ++ &1)
      assert {:error, %Error{code: :conflict}} = answer.(model: "default")
      assert {:error, %Error{code: :conflict}} = answer.(settings: [temperature: 1])

      assert {%{"temperature" => 0.5}, {:ok, %{status: "done"}}} =
               exchange(fn -> answer.(repeated) end)
    end

    task = Task.async(fn -> run(client, "pay", [wait_for: &approve/1] ++ options) end)

    for reply <- [pay, Provider.reply(%{content: "paid"})] do
      assert_receive {:asked, provider, %{"temperature" => 0.5}}
      send(provider, reply)
    end

    assert {:ok, %{status: "done", text: "paid"}} = Task.await(task, :infinity)
  end

  test "a reply's details and usage arrive", %{client: client, session: session} do
    usage = %{
      prompt_tokens: 100,
      completion_tokens: 20,
      prompt_tokens_details: %{cache_write_tokens: 30},
      completion_tokens_details: %{reasoning_tokens: 8}
    }

    reply = Provider.reply(%{content: "hello", reasoning_content: "a greeting"}, usage)

    {_, {:ok, result}} =
      exchange(reply, fn -> run(client, "hi", session_id: session, model: "remote") end)

    assert %{cache_write_tokens: 30, reasoning_tokens: 8} = result.usage

    assert {:ok, %{usage: %{cache_write_tokens: 30, reasoning_tokens: 8}}} =
             Runtime.wait(client, {session, result.handle_id})

    replied = await_event(client, session, :model_replied)
    assert %{reasoning: "a greeting", provider_request_id: "req-7"} = replied
    assert replied.duration_ms > 0
  end

  test "a handle shows its model, and that it waits to retry", %{client: client} do
    start_supervised!({Task, fn -> run(client, "hi", model: "remote", detach: true) end},
      id: :run
    )

    assert_receive {:asked, provider, _}
    send(provider, {503, %{error: %{message: "busy"}}})

    assert {:handle, %{model: "remote"}} =
             Enum.find(watch_handles(client), fn
               {:handle, handle} -> :WAITING_ON_RETRY in handle.waiting_on
               _other -> false
             end)
  end

  test "handles are watched by how their latest task ended, and by when they changed", context do
    %{client: client, session: session} = context
    {:ok, %{handle_id: id}} = run(client, "hi", session_id: session)

    listed = fn filter ->
      stream = watch_handles(client, [session_id: session] ++ filter)
      for {:handle, handle} <- Enum.take_while(stream, &(&1 != :synced)), do: handle.id
    end

    assert listed.(last_statuses: ["done"], updated_after: ~U[2001-01-01 00:00:00Z]) == [id]
    assert listed.(last_statuses: ["error"]) == []
    assert listed.(updated_after: ~U[2999-01-01 00:00:00Z]) == []
    assert_raise ArgumentError, fn -> listed.(last_statuses: ["failed"]) end
  end

  test "a past request is as the provider got it", %{client: client, session: session} do
    # The request is larger than one of the pieces that it comes in.
    entries = for _ <- 1..3, do: {:input, [prompt: String.duplicate("é", 300_000)]}
    options = [agent: payer(model: "remote"), session_id: session, history: [entries: entries]]
    task = Task.async(fn -> run(client, "pay", options) end)

    [first, last] =
      for reply <- [Provider.pay(), Provider.reply(%{content: "paid"})] do
        assert_receive {:asked, provider, body}
        send(provider, reply)
        body
      end

    {:ok, result} = Task.await(task, :infinity)
    request = &Runtime.get_model_request(client, {session, result.handle_id}, result.task, &1)

    for {options, sent} <- [{[turn: 1], first}, {[], last}] do
      assert {:ok, json} = request.(options)
      assert Jason.decode!(json) == sent
    end

    assert {:error, %Error{code: :not_found}} = request.(turn: 3)
  end

  test "a model that stays silent ends the run with NO_ANSWER", %{client: client} do
    assert {:ok, %{status: "incomplete", limit: "completion", turns: 3} = result} =
             run(client, "say nothing")

    assert result.failure.code == :ERROR_CODE_NO_ANSWER

    assert {:ok, %{status: "incomplete", failure: %{code: :ERROR_CODE_NO_ANSWER}}} =
             Runtime.wait(client, {result.session_id, result.handle_id})
  end
end
