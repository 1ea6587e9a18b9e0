defmodule VersionsTest do
  use SidecarCase, async: true

  setup do
    daemon = impatient_daemon()
    %{daemon: daemon, client: client(daemon)}
  end

  defp deploy(daemon, version) do
    host = client(daemon, tools: [pay([version: version], fn _ -> {:ok, "ran #{version}"} end)])
    :ok = ready(host)
    host
  end

  defp approvable(client) do
    {:ok, result} = run(client, "pay", agent: payer(require_approval: ["pay"]))
    fn -> run(client, approve(pending_of(result)), session_id: result.session_id) end
  end

  test "an approved call runs only on the version that its task saw", context do
    %{daemon: daemon, client: client} = context
    old = deploy(daemon, "cents")
    approve_first = approvable(client)
    approve_second = approvable(client)

    deploy(daemon, "dollars")
    assert listed_pay(client).version == "dollars"
    assert {:ok, %{text: "Done: ran cents"}} = approve_first.()

    stop_supervised!(old)
    eventually(fn -> listed_pay(client).connected_hosts == 1 end)
    assert {:ok, %{tool_calls: [%{error_code: :ERROR_CODE_TOOL_CHANGED}]}} = approve_second.()
  end

  test "a tool can be deleted once no host serves it", %{daemon: daemon, client: client} do
    host = deploy(daemon, "1")
    assert {:error, %Error{code: :busy}} = Runtime.delete_tool(client, "pay")

    stop_supervised!(host)
    eventually(fn -> listed_pay(client).connected_hosts == 0 end)
    assert :ok = Runtime.delete_tool(client, "pay")
    assert listed_pay(client) == nil
  end

  test "a deleted agent starts no more tasks", %{client: client} do
    :ok = Runtime.put_agent(client, name: "clerk")
    assert {:ok, %{status: "done"}} = run(client, "hi", agent: "clerk")
    assert :ok = Runtime.delete_agent(client, "clerk")
    assert {:error, %Error{code: :not_found}} = run(client, "hi", agent: "clerk")
  end
end
