defmodule AccountsTest do
  use SidecarCase, async: true

  setup do: %{client: client(remote_daemon())}

  defp open_accounts(client, ids),
    do: for(id <- ids, do: {:ok, _} = Runtime.put_account(client, id: id))

  test "an account is put, replaced, listed and deleted", %{client: client} do
    assert {:ok, %V1.Account{max_cost_micros: 5, max_tokens: 0, period: :PERIOD_MONTH}} =
             Runtime.put_account(client,
               id: "a",
               max_cost_micros: 5,
               max_tokens: 0,
               period: :month
             )

    {:ok, _} = Runtime.put_account(client, id: "a", max_tokens: 9, period: :day)

    assert {:ok, %V1.Account{max_cost_micros: nil, max_tokens: 9, period: :PERIOD_DAY}} =
             Runtime.get_account(client, "a")

    open_accounts(client, ~w(b c))
    assert Enum.map(Runtime.stream_accounts(client, page_size: 2), & &1.id) == ~w(a b c)
    assert :ok = Runtime.delete_account(client, "a")
    assert {:error, %Error{code: :not_found}} = Runtime.get_account(client, "a")
  end

  test "a misspelt ceiling or period raises", %{client: client} do
    for wrong <- [[max_token: 5], [period: :week]] do
      assert_raise ArgumentError, fn -> Runtime.put_account(client, [id: "a"] ++ wrong) end
    end
  end

  test "a session gets its account in four ways, and keeps it", %{client: client} do
    open_accounts(client, ~w(acme other))
    :ok = Runtime.put_agent(client, name: "clerk")
    {:ok, _} = run(client, "hi", session_id: "run", account: "acme")
    {:ok, _} = Runtime.spawn(client, "clerk", session_id: "spawn", account: "acme")
    {:ok, _} = Runtime.create_session(client, session_id: "create", account: "acme")
    for id <- ~w(update none), do: {:ok, _} = Runtime.create_session(client, session_id: id)
    assert {:ok, %{account: "acme"}} = Runtime.update_session(client, "update", account: "acme")

    paid_for = Enum.map(Runtime.stream_sessions(client, account: "acme"), & &1.id)
    assert Enum.sort(paid_for) == ~w(create run spawn update)

    assert {:error, %Error{code: :conflict}} =
             run(client, "hi", session_id: "run", account: "other")

    assert {:error, %Error{code: :not_found}} = run(client, "hi", account: "typo")
    assert {:error, %Error{code: :busy}} = Runtime.delete_account(client, "acme")
  end

  test "an exhausted account stops a run, which goes on under a higher ceiling", %{client: client} do
    {:ok, _} = Runtime.put_account(client, id: "acme", max_tokens: 0)

    assert {:ok, %{status: "incomplete", limit: "maxTokens"} = stopped} =
             run(client, "hi", account: "acme")

    assert stopped.failure.code == :ERROR_CODE_ACCOUNT_EXHAUSTED

    {:ok, _} = Runtime.put_account(client, id: "acme", max_tokens: 1_000_000)
    assert {:ok, %{status: "done"} = done} = run(client, :retry, session_id: stopped.session_id)
    assert {:ok, %{usage: usage, reserved_tokens: 0}} = Runtime.get_account(client, "acme")
    assert usage.total_tokens == done.usage.total_tokens
  end

  test "a run waits on funds that another has reserved", %{client: client} do
    {:ok, _} = Runtime.put_account(client, id: "acme", max_tokens: 60_000)
    options = [account: "acme", settings: [max_output_tokens: 40_000]]
    first = Task.async(fn -> run(client, "hi", [model: "remote"] ++ options) end)
    assert_receive {:asked, provider, _}
    second = Task.async(fn -> run(client, "hi", [session_id: "second"] ++ options) end)

    Enum.find(watch_handles(client, session_id: "second"), fn
      {:handle, handle} -> :WAITING_ON_FUNDS in handle.waiting_on
      _ -> false
    end)

    assert {:ok, %{reserved_tokens: reserved}} = Runtime.get_account(client, "acme")
    assert reserved >= 40_000
    send(provider, Provider.reply(%{content: "hello"}, %{prompt_tokens: 5, completion_tokens: 1}))

    assert [{:ok, %{status: "done"}}, {:ok, %{status: "done"}}] =
             Task.await_many([first, second], :infinity)
  end

  test "spend is listed by account, from a day on", %{client: client} do
    open_accounts(client, ~w(a b))
    {:ok, %{usage: usage}} = run(client, "hi", account: "a")
    {:ok, _} = run(client, "hi", account: "b")

    assert [%V1.Spend{model: "default"} = spend] =
             Enum.to_list(Runtime.stream_spend(client, account: "a"))

    assert spend.usage.total_tokens == usage.total_tokens

    midnight = Google.Protobuf.to_datetime(spend.day)

    accounts_since =
      &Enum.map(Runtime.stream_spend(client, since: &1, page_size: 1), fn row -> row.account end)

    assert Enum.sort(accounts_since.(DateTime.to_date(midnight))) == ~w(a b)
    assert accounts_since.(DateTime.add(midnight, 2, :day)) == []
  end
end
