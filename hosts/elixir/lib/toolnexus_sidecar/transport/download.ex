defmodule ToolnexusSidecar.Transport.Download do
  @moduledoc false
  # Joins the pieces of an RPC that streams one binary.

  alias ToolnexusSidecar.Error
  alias ToolnexusSidecar.Transport.Call

  @spec read(atom(), struct()) :: {:ok, binary()} | {:error, Error.t()}
  def read(client, request), do: collect(Call.new(client), request, [])

  defp collect(call, request, pieces) do
    case Call.next(call, fn -> request end) do
      {:ok, %{data: piece}, next} ->
        # After an outage the sidecar sends the data again from its first byte.
        kept = if Call.new_attempt?(call, next), do: [], else: pieces
        collect(next, request, [kept, piece])

      :done ->
        {:ok, IO.iodata_to_binary(pieces)}

      {:error, error} ->
        {:error, error}
    end
  end
end
