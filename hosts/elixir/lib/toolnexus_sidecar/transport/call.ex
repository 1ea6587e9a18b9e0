defmodule ToolnexusSidecar.Transport.Call do
  @moduledoc false
  # An RPC that outlives its attempts: while the sidecar is unavailable it is sent again,
  # as a request that is built anew each time.

  alias ToolnexusSidecar.{Error, Settings}
  alias ToolnexusSidecar.Transport.{Attempt, Backoff, Preflight}

  defstruct [:client, :backoff, :deadline, :repeatable, :attempt, :sent_at]

  @type t :: %__MODULE__{}
  @type deadline :: integer() | nil

  # An attempt that lasted this long was being served, so its failure starts a new outage.
  @served_ms 1000

  @doc """
  Options: `:retry_ms`, in place of the client's; `:deadline`, which also ends the retries;
  `repeatable: false`, for a request that must not be sent twice.
  """
  @spec new(atom(), keyword()) :: t()
  def new(client, options \\ []) do
    %__MODULE__{
      client: client,
      backoff: Backoff.new(options[:retry_ms] || Settings.fetch!(client, :retry_ms)),
      deadline: options[:deadline],
      repeatable: Keyword.get(options, :repeatable, true)
    }
  end

  @spec unary(atom(), struct() | (-> struct()), keyword()) ::
          {:ok, struct()} | {:error, Error.t()}
  def unary(client, request, options \\ []) do
    build = if is_function(request), do: request, else: fn -> request end
    with {:ok, response, _} <- next(new(client, options), build), do: {:ok, response}
  end

  @spec next(t(), (-> struct())) :: {:ok, struct(), t()} | :done | {:error, Error.t()}
  def next(%__MODULE__{attempt: nil} = call, build) do
    case Preflight.open(call.client, build, call.deadline) do
      {:ok, attempt} -> next(%{call | attempt: attempt, sent_at: now()}, build)
      {:error, %Error{code: :unavailable} = error} -> retry(call, error, build)
      {:error, error} -> {:error, error}
    end
  end

  def next(%__MODULE__{} = call, build) do
    case Attempt.next(call.attempt) do
      {:ok, message, attempt} ->
        {:ok, message, %{call | attempt: attempt}}

      {:error, %Error{code: :unavailable} = error} when call.repeatable ->
        served? = now() - call.sent_at >= @served_ms
        backoff = if served?, do: Backoff.new(call.backoff.patience), else: call.backoff
        retry(%{call | attempt: nil, backoff: backoff}, error, build)

      ending ->
        ending
    end
  end

  @doc "Given a call before and after `next/2`, whether that message was its attempt's first."
  @spec new_attempt?(t(), t()) :: boolean()
  def new_attempt?(call, next), do: call.attempt == nil or call.attempt.ref != next.attempt.ref

  @doc "From now on the call outlasts any outage."
  @spec persist(t()) :: t()
  def persist(call), do: %{call | backoff: Backoff.new(:infinity)}

  @spec cancel(t()) :: :ok
  def cancel(%__MODULE__{attempt: nil}), do: :ok
  def cancel(%__MODULE__{attempt: attempt}), do: Attempt.cancel(attempt)

  @doc "The moment at which a request's `timeout_ms`, counted from now, ends."
  @spec deadline(integer()) :: deadline()
  def deadline(0), do: nil
  def deadline(timeout_ms) when is_integer(timeout_ms) and timeout_ms > 0, do: now() + timeout_ms

  def deadline(other),
    do: raise(ArgumentError, ":timeout_ms must be an integer from 0: #{inspect(other)}")

  @doc "The `timeout_ms` to send now. It is zero, which means none, only without a deadline."
  @spec remaining(deadline()) :: non_neg_integer()
  def remaining(nil), do: 0
  def remaining(deadline), do: max(deadline - now(), 1)

  @spec passed?(deadline()) :: boolean()
  def passed?(deadline), do: deadline != nil and now() >= deadline

  defp retry(call, error, build) do
    with {pause, backoff} <- Backoff.next(call.backoff),
         :ok <-
           Process.sleep(if call.deadline, do: min(pause, remaining(call.deadline)), else: pause),
         false <- passed?(call.deadline) do
      next(%{call | backoff: backoff}, build)
    else
      _ -> {:error, error}
    end
  end

  defp now, do: System.monotonic_time(:millisecond)
end
