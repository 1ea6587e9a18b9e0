alias ToolnexusSidecar.Runtime

# This stands for a table in the app's database, with the invocation id as its unique key.
defmodule Refunds do
  def insert_if_absent(id, row) do
    :ets.insert_new(:refunds, {id, row})
    :ets.lookup_element(:refunds, id, 2)
  end
end

:ets.new(:refunds, [:named_table, :public])

pay = fn call, invocation ->
  case Refunds.insert_if_absent(invocation.id, {:paid, call.cents}) do
    {:paid, cents} -> {:ok, "refunded #{cents} cents"}
    :fenced -> {:error, "this refund was called off"}
  end
end

# The row :fenced keeps a node that still runs the invocation from paying later.
lookup = fn %{invocation_id: id} ->
  case Refunds.insert_if_absent(id, :fenced) do
    {:paid, cents} -> {:took_effect, "refunded #{cents} cents"}
    :fenced -> :no_effect
  end
end

args = [order: :string, cents: :integer]
refund = ToolnexusSidecar.tool("refund", [args: args, version: "2", lookup: lookup], pay)
{:ok, _} = ToolnexusSidecar.start_link(name: Till.Sidecar, tools: [refund])

edit = [args: %{order: "A-1", cents: 120}, message: "Shipping is not refunded", actor: "ada"]

{:ok, %{tool_calls: [record]}} =
  ToolnexusSidecar.run(Till.Sidecar, "Refund order A-1",
    agent: [tools: ["refund"], require_approval: ["refund"], require_outcome: ["refund"]],
    wait_for: &ToolnexusSidecar.approve(&1, edit)
  )

IO.puts("#{hd(record.answers).actor} approved #{record.call.arguments_json}")

{:ok, _} = Runtime.put_account(Till.Sidecar, id: "acme", max_tokens: 0, period: :month)

{:ok, %{failure: %{code: :ERROR_CODE_ACCOUNT_EXHAUSTED}} = stopped} =
  ToolnexusSidecar.run(Till.Sidecar, "Write to the customer", account: "acme")

{:ok, _} = Runtime.put_account(Till.Sidecar, id: "acme", max_tokens: 1_000_000, period: :month)
{:ok, _} = ToolnexusSidecar.run(Till.Sidecar, :retry, session_id: stopped.session_id)

for spend <- Runtime.stream_spend(Till.Sidecar, account: "acme") do
  IO.puts("#{spend.model}: #{spend.usage.total_tokens} tokens")
end
