defmodule ToolnexusSidecar.V1.ErrorCode do
  @moduledoc false

  use Protobuf,
    enum: true,
    full_name: "toolnexus_sidecar.v1.ErrorCode",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :ERROR_CODE_UNSPECIFIED, 0
  field :ERROR_CODE_INTERNAL, 1
  field :ERROR_CODE_INVALID_REQUEST, 2
  field :ERROR_CODE_NOT_FOUND, 3
  field :ERROR_CODE_CONFLICT, 4
  field :ERROR_CODE_CLOSED, 5
  field :ERROR_CODE_BUSY, 6
  field :ERROR_CODE_LIMIT_REACHED, 7
  field :ERROR_CODE_INBOX_FULL, 8
  field :ERROR_CODE_OVERLOADED, 9
  field :ERROR_CODE_UNAVAILABLE, 10
  field :ERROR_CODE_UNAUTHENTICATED, 11
  field :ERROR_CODE_FORBIDDEN, 12
  field :ERROR_CODE_RUN_TIMEOUT, 13
  field :ERROR_CODE_INTERRUPTED, 14
  field :ERROR_CODE_MODEL_UNAVAILABLE, 30
  field :ERROR_CODE_MODEL_REJECTED, 31
  field :ERROR_CODE_CONTEXT_OVERFLOW, 32
  field :ERROR_CODE_RESPONSE_TOO_LARGE, 33
  field :ERROR_CODE_OUTPUT_TRUNCATED, 34
  field :ERROR_CODE_EVIDENCE_TOO_LARGE, 35
  field :ERROR_CODE_ACCOUNT_EXHAUSTED, 36
  field :ERROR_CODE_NO_ANSWER, 37
  field :ERROR_CODE_TOOL_FAILED, 50
  field :ERROR_CODE_TOOL_UNKNOWN, 51
  field :ERROR_CODE_TOOL_ARGUMENTS_INVALID, 52
  field :ERROR_CODE_TOOL_DENIED, 53
  field :ERROR_CODE_TOOL_UNAVAILABLE, 54
  field :ERROR_CODE_TOOL_TIMEOUT, 55
  field :ERROR_CODE_TOOL_OUTCOME_UNKNOWN, 56
  field :ERROR_CODE_TOOL_RESULT_TOO_LARGE, 57
  field :ERROR_CODE_TOOL_CANCELLED, 58
  field :ERROR_CODE_TOOL_CHANGED, 59
end

defmodule ToolnexusSidecar.V1.Failure do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.Failure",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :code, 1, type: ToolnexusSidecar.V1.ErrorCode, enum: true
  field :message, 2, type: :string
  field :http_status, 3, type: :int32, json_name: "httpStatus"
end
