defmodule ToolnexusSidecar.Transport.Preflight do
  @moduledoc false
  # Opens every attempt, and keeps a request from a sidecar that is too old to know all of it.
  #
  # The sidecar's revision is asked before each attempt that needs it, and is never kept: behind
  # a proxy, even one connection can outlive a sidecar. The request then goes out only on the
  # connection that gave the answer.

  alias ToolnexusSidecar.{Error, Revision, V1}
  alias ToolnexusSidecar.Transport.{Attempt, Call}

  @doc "On an error, the request was not sent."
  @spec open(atom(), (-> struct()), Call.deadline()) :: {:ok, Attempt.t()} | {:error, Error.t()}
  def open(client, build, deadline \\ nil) do
    request = build.()

    case Revision.needed(as_received(request)) do
      nil ->
        Attempt.open(client, request)

      {feature, needed} ->
        case ask_revision(client, deadline) do
          # The request is built again, since asking took some of its `timeout_ms`.
          {:ok, found, channel} when found >= needed -> Attempt.open(client, build.(), channel)
          {:ok, found, _channel} -> {:error, Error.too_old(feature, needed, found)}
          {:error, error} -> {:error, error}
        end
    end
  end

  # The encoder also takes a plain map for a nested message, which decoding makes a struct.
  defp as_received(%module{} = request), do: module.decode(Protobuf.encode(request))

  # A token of any scope may call GetVocabulary.
  defp ask_revision(client, deadline) do
    with {:ok, attempt} <- Attempt.open(client, %V1.GetVocabularyRequest{}) do
      answer = await(attempt, deadline)

      if Call.passed?(deadline) do
        {:error, Error.unavailable("the sidecar did not report its revision in time")}
      else
        with {:ok, vocabulary, _} <- answer,
             do: {:ok, vocabulary.contract_revision, attempt.stream.channel}
      end
    end
  end

  defp await(attempt, nil), do: Attempt.next(attempt)

  defp await(attempt, deadline) do
    {:ok, timer} = :timer.apply_after(Call.remaining(deadline), Attempt, :cancel, [attempt])
    answer = Attempt.next(attempt)
    :timer.cancel(timer)
    answer
  end
end
