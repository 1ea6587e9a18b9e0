defmodule ToolnexusSidecar.Tools.Delivery do
  @moduledoc false
  # Hands a tool's result to the sidecar, however long the sidecar is away.

  require Logger

  alias ToolnexusSidecar.{Error, Settings, Tool, V1}
  alias ToolnexusSidecar.Transport.{Backoff, Call}

  # The sidecar receives messages of up to 64 MiB.
  @max_bytes 63 * 1024 * 1024

  @spec deliver(atom(), V1.Invocation.t(), V1.ToolResult.t()) :: :ok
  def deliver(client, invocation, result) do
    outcome =
      with {:error, error} <- complete(client, invocation, result) do
        if refused?(error, result),
          do: complete(client, invocation, refusal(error)),
          else: {:error, error}
      end

    case outcome do
      {:ok, _} ->
        :ok

      {:error, error} ->
        Logger.error("the result of #{invocation.id} was not stored: #{error.message}")
    end
  end

  # The call of a refused result is still open, and would wait for its timeout.
  defp refused?(%Error{code: :invalid_request}, _result), do: true
  # An attachment may name a digest that the session does not have.
  defp refused?(%Error{code: :not_found}, result), do: result.attachments != []
  defp refused?(_error, _result), do: false

  # A plain error would say that the tool took no effect, and the model might call it again.
  defp refusal(error),
    do: Tool.unknown("the tool ran, but its result was refused: #{error.message}")

  defp complete(client, invocation, result) do
    request = %V1.CompleteToolCallRequest{
      session_id: invocation.session_id,
      invocation_id: invocation.id,
      result: result
    }

    if IO.iodata_length(Protobuf.encode_to_iodata(request)) > @max_bytes do
      {:error, %Error{code: :invalid_request, message: "it is too large to send"}}
    else
      Backoff.retry(Settings.fetch!(client, :retry_ms), [:overloaded, :internal], fn ->
        Call.unary(client, request, retry_ms: :infinity)
      end)
    end
  end
end
