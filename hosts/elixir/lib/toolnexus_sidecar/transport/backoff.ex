defmodule ToolnexusSidecar.Transport.Backoff do
  @moduledoc false
  # Growing pauses between attempts, for as long as `patience` from the first failure.

  defstruct [:patience, :since, delay: 20, max_delay: 1000]

  @type t :: %__MODULE__{}

  @doc "Options, in milliseconds: the first `:delay`, and the `:max_delay` that it doubles up to."
  @spec new(timeout(), keyword()) :: t()
  def new(patience, options \\ []), do: struct!(%__MODULE__{patience: patience}, options)

  @spec next(t()) :: {non_neg_integer(), t()} | :give_up
  def next(%__MODULE__{patience: patience, delay: delay} = backoff) do
    now = System.monotonic_time(:millisecond)
    since = backoff.since || now

    if patience != :infinity and now - since >= patience do
      :give_up
    else
      jittered = div(delay, 2) + :rand.uniform(div(delay, 2))
      pause = if patience == :infinity, do: jittered, else: min(jittered, since + patience - now)
      {pause, %{backoff | since: since, delay: min(delay * 2, backoff.max_delay)}}
    end
  end

  @doc "Calls `fun` until it succeeds, fails with a code outside `codes`, or patience ends."
  @spec retry(timeout() | t(), [atom()], (-> result)) :: result when result: var
  def retry(%__MODULE__{} = backoff, codes, fun) do
    with {:error, error} = failure <- fun.() do
      case error.code in codes && next(backoff) do
        {pause, backoff} ->
          Process.sleep(pause)
          retry(backoff, codes, fun)

        _ ->
          failure
      end
    end
  end

  def retry(patience, codes, fun), do: retry(new(patience), codes, fun)
end
