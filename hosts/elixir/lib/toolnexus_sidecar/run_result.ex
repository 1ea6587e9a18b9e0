defmodule ToolnexusSidecar.RunResult do
  @moduledoc """
  The contract's RunResult, with canonical strings for `status` and `limit`.

  `output` is the typed answer of a run that was given `:output`, and only where it is done.
  `failure` has the code `:ERROR_CODE_OUTPUT_TRUNCATED`, `:ERROR_CODE_ACCOUNT_EXHAUSTED` or
  `:ERROR_CODE_NO_ANSWER` where that is why the run is incomplete.
  """

  alias ToolnexusSidecar.{Limit, RunStatus, V1}

  defstruct ~w(status limit text output pending tool_calls turns usage model session_id handle_id task failure)a

  @type t :: %__MODULE__{
          status: RunStatus.t(),
          limit: Limit.t() | nil,
          text: String.t(),
          output: term(),
          pending: V1.Request.t() | nil,
          tool_calls: [V1.ToolRecord.t()],
          turns: non_neg_integer(),
          usage: V1.Usage.t(),
          model: String.t(),
          session_id: String.t(),
          handle_id: String.t(),
          task: pos_integer(),
          failure: V1.Failure.t() | nil
        }

  @doc false
  @spec from_proto(V1.RunResult.t()) :: t()
  def from_proto(%V1.RunResult{status: status, limit: limit} = result) do
    fields = Map.from_struct(result)

    struct(__MODULE__, %{
      fields
      | status: RunStatus.from_proto(status),
        limit: Limit.from_proto(limit)
    })
  end
end
