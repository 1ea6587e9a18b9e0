defmodule RetryTest do
  use SidecarCase, async: true

  @expired {401, %{error: %{message: "the key has expired"}}}

  setup do
    client = client(remote_daemon(), tools: [instant_pay()])
    :ok = Runtime.put_agent(client, payer(name: "cashier", model: "remote"))
    options = [agent: "cashier", session_id: unique()]

    # The first task pays, and then fails.
    task = Task.async(fn -> run(client, "pay", options) end)

    for reply <- [Provider.pay(), @expired] do
      assert_receive {:asked, provider, _}
      send(provider, reply)
    end

    assert {:error, %Error{code: :model_rejected} = error} = Task.await(task, :infinity)
    assert_received {:paid, 5}
    %{client: client, options: options, handle: {error.session_id, error.handle_id}}
  end

  test "a run goes on from a failure, and does not pay again", context do
    %{client: client, options: options, handle: handle} = context

    assert {body, {:ok, %{status: "done", task: 2}}} =
             exchange(fn -> run(client, :retry, options) end)

    assert [%{"content" => "pay"}] = Enum.filter(body["messages"], &(&1["role"] == "user"))
    assert %{"role" => "tool", "content" => "paid 5"} = List.last(body["messages"])
    assert prompts(client, handle) == ["pay"]
    refute_received {:paid, _}

    assert {:error, %Error{code: :invalid_request, field: "retry"}} = run(client, :retry, options)
  end

  test "so does a stream on the failed handle", %{client: client, handle: {session, id}} do
    items = stream(client, :retry, session_id: session, handle_id: id)

    assert {_, {:ok, %{status: "done", handle_id: ^id, task: 2}}} =
             exchange(fn -> Enum.at(items, -1) end)

    refute_received {:paid, _}
  end

  test "so does a wake, once for each key", %{client: client, handle: handle} do
    retry = &Runtime.wake(client, handle, :retry, idempotency_key: &1)
    assert {:ok, %{task: 2}} = retry.("first")
    assert {:ok, %{task: 2}} = retry.("first")
    assert {:error, %Error{code: :busy}} = retry.("second")

    assert {_, {:ok, %{status: "done", text: "hello"}}} =
             exchange(fn -> Runtime.wait(client, handle) end)

    refute_received {:paid, _}
  end
end
