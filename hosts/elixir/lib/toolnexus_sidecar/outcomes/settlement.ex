defmodule ToolnexusSidecar.Outcomes.Settlement do
  @moduledoc false
  # Waits until the Request of a pending run is no longer open, whoever answers it.

  alias ToolnexusSidecar.{Error, RunResult, V1}
  alias ToolnexusSidecar.Transport.{Backoff, Call}

  @doc """
  It is an error where the run's handle was closed or erased meanwhile. Idempotency keys go with
  their session, so repeating the run then could start it afresh.
  """
  @spec await(atom(), RunResult.t(), Call.deadline()) :: :ok | :timeout | {:error, Error.t()}
  def await(client, result, deadline) do
    request = %V1.InspectRequest{session_id: result.session_id, handle_id: result.handle_id}
    inspect_handle = fn -> Call.unary(client, request, deadline: deadline) end
    poll(inspect_handle, result.pending.id, deadline, nil, Backoff.new(:infinity))
  end

  defp poll(inspect_handle, request_id, deadline, session_uid, backoff) do
    with {:ok, %{handle: handle}} <- inspect_handle.() do
      cond do
        handle.state == :HANDLE_STATE_CLOSED or session_uid not in [nil, handle.session_uid] ->
          {:error, %Error{code: :interrupted, message: "the run's handle was closed"}}

        not Enum.any?(handle.open_requests, &(&1.id == request_id)) ->
          :ok

        Call.passed?(deadline) ->
          :timeout

        true ->
          {pause, backoff} = Backoff.next(backoff)
          Process.sleep(if deadline, do: min(pause, Call.remaining(deadline)), else: pause)
          poll(inspect_handle, request_id, deadline, handle.session_uid, backoff)
      end
    end
  end
end
