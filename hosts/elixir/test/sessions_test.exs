defmodule SessionsTest do
  use SidecarCase, async: true

  setup_all do: %{daemon: daemon()}
  setup %{daemon: daemon}, do: %{client: client(daemon), labels: [user: unique()]}

  defp create(client, options) do
    {:ok, session} = Runtime.create_session(client, options)
    session
  end

  test "every session with the labels is listed, across pages", context do
    %{client: client, labels: labels} = context
    assert Enum.to_list(Runtime.stream_sessions(client, labels: labels)) == []

    created = for _ <- 1..5, do: create(client, labels: labels)
    create(client, labels: [user: "another"])

    listed = Enum.to_list(Runtime.stream_sessions(client, labels: labels, page_size: 2))
    assert Enum.sort(Enum.map(listed, & &1.id)) == Enum.sort(created)
    times = Enum.map(listed, &Google.Protobuf.to_datetime(&1.update_time))
    assert times == Enum.sort(times, {:desc, DateTime})
  end

  test "sessions can be erased while they are listed", %{client: client, labels: labels} do
    for _ <- 1..5, do: create(client, labels: labels)
    sessions = Runtime.stream_sessions(client, labels: labels, page_size: 2)

    assert Enum.map(sessions, &Runtime.delete_session(client, &1.id)) == List.duplicate(:ok, 5)
    assert Enum.to_list(sessions) == []
  end

  test "a refused listing raises once it is read", %{client: client} do
    sessions = Runtime.stream_sessions(client, page_token: "nonsense")
    assert %{code: :invalid_request} = assert_raise(Error, fn -> Enum.to_list(sessions) end)
  end

  test "an update changes labels and the budget", %{client: client} do
    session = create(client, labels: [user: "u1", draft: true])
    {:ok, _} = run(client, "hi", session_id: session)
    {:ok, _} = Runtime.update_session(client, session, budget: [max_tokens: 1])
    assert {:ok, %{limit: "maxTokens"}} = run(client, "more", session_id: session)

    changes = [set_labels: [title: "Hi"], remove_labels: [:draft], budget: [max_tokens: 9000]]
    assert {:ok, updated} = Runtime.update_session(client, session, changes)
    assert updated.labels == %{"user" => "u1", "title" => "Hi"}
    assert {:ok, %{status: "done"}} = run(client, :retry, session_id: session)

    assert {:error, %Error{code: :not_found}} = Runtime.update_session(client, unique(), changes)
  end
end
