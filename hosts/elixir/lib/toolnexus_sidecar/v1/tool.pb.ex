defmodule ToolnexusSidecar.V1.Tool do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.Tool",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :name, 1, type: :string
  field :description, 2, type: :string
  field :input_schema_json, 3, type: :string, json_name: "inputSchemaJson"
  field :idempotent, 4, type: :bool
  field :timeout_ms, 5, proto3_optional: true, type: :int64, json_name: "timeoutMs"
  field :source, 6, type: :string
  field :connected_hosts, 7, type: :int32, json_name: "connectedHosts"
  field :version, 8, type: :string
end

defmodule ToolnexusSidecar.V1.ToolCall do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.ToolCall",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :id, 1, type: :string
  field :name, 2, type: :string
  field :arguments_json, 3, type: :string, json_name: "argumentsJson"
end

defmodule ToolnexusSidecar.V1.ToolResult do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.ToolResult",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  oneof :outcome, 0

  field :output, 1, type: :string, oneof: 0
  field :error, 2, type: :string, oneof: 0
  field :pending, 3, type: ToolnexusSidecar.V1.Request, oneof: 0
  field :metadata_json, 4, type: :string, json_name: "metadataJson"
  field :error_kind, 5, type: :string, json_name: "errorKind"
  field :attachments, 6, repeated: true, type: ToolnexusSidecar.V1.Attachment
end

defmodule ToolnexusSidecar.V1.ToolRecord do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.ToolRecord",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :call, 1, type: ToolnexusSidecar.V1.ToolCall
  field :result, 2, type: ToolnexusSidecar.V1.ToolResult
  field :error_code, 3, type: ToolnexusSidecar.V1.ErrorCode, json_name: "errorCode", enum: true
  field :answers, 4, repeated: true, type: ToolnexusSidecar.V1.Answer
  field :duration_ms, 5, type: :int64, json_name: "durationMs"
  field :guard_ms, 6, proto3_optional: true, type: :int64, json_name: "guardMs"
end

defmodule ToolnexusSidecar.V1.Invocation.LabelsEntry do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.Invocation.LabelsEntry",
    map: true,
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :key, 1, type: :string
  field :value, 2, type: :string
end

defmodule ToolnexusSidecar.V1.Invocation.ContextEntry do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.Invocation.ContextEntry",
    map: true,
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :key, 1, type: :string
  field :value, 2, type: :string
end

defmodule ToolnexusSidecar.V1.Invocation do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.Invocation",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :id, 1, type: :string
  field :call, 2, type: ToolnexusSidecar.V1.ToolCall
  field :session_id, 3, type: :string, json_name: "sessionId"
  field :handle_id, 4, type: :string, json_name: "handleId"
  field :labels, 5, repeated: true, type: ToolnexusSidecar.V1.Invocation.LabelsEntry, map: true
  field :attempt, 6, type: :int32
  field :deadline, 7, type: Google.Protobuf.Timestamp
  field :answer, 8, type: ToolnexusSidecar.V1.Answer
  field :traceparent, 9, type: :string
  field :context, 10, repeated: true, type: ToolnexusSidecar.V1.Invocation.ContextEntry, map: true
end

defmodule ToolnexusSidecar.V1.ServeToolsRequest do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.ServeToolsRequest",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :tools, 1, repeated: true, type: ToolnexusSidecar.V1.Tool
  field :max_concurrent, 2, type: :int32, json_name: "maxConcurrent"

  field :running_invocation_ids, 3,
    repeated: true,
    type: :string,
    json_name: "runningInvocationIds"

  field :batched, 4, type: :bool
  field :broken_stream, 5, type: ToolnexusSidecar.V1.BrokenStream, json_name: "brokenStream"
end

defmodule ToolnexusSidecar.V1.BrokenStream do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.BrokenStream",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :stream_id, 1, type: :string, json_name: "streamId"
  field :invocations_read, 2, type: :int64, json_name: "invocationsRead"
end

defmodule ToolnexusSidecar.V1.ServeToolsResponse do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.ServeToolsResponse",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  oneof :kind, 0

  field :ready, 1, type: ToolnexusSidecar.V1.ToolsReady, oneof: 0
  field :invoke, 2, type: ToolnexusSidecar.V1.Invocation, oneof: 0
  field :cancel, 3, type: ToolnexusSidecar.V1.Cancellation, oneof: 0
  field :drained, 5, type: ToolnexusSidecar.V1.ToolsDrained, oneof: 0

  field :more_invocations, 4,
    repeated: true,
    type: ToolnexusSidecar.V1.Invocation,
    json_name: "moreInvocations"
end

defmodule ToolnexusSidecar.V1.ToolsReady do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.ToolsReady",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :stream_id, 1, type: :string, json_name: "streamId"
end

defmodule ToolnexusSidecar.V1.ToolsDrained do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.ToolsDrained",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3
end

defmodule ToolnexusSidecar.V1.Cancellation do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.Cancellation",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :invocation_id, 1, type: :string, json_name: "invocationId"
  field :reason, 2, type: ToolnexusSidecar.V1.ErrorCode, enum: true
end

defmodule ToolnexusSidecar.V1.CompleteToolCallRequest do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.CompleteToolCallRequest",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :session_id, 1, type: :string, json_name: "sessionId"
  field :invocation_id, 2, type: :string, json_name: "invocationId"
  field :result, 3, type: ToolnexusSidecar.V1.ToolResult
end

defmodule ToolnexusSidecar.V1.CompleteToolCallResponse do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.CompleteToolCallResponse",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :accepted, 1, type: :bool
  field :pending, 2, type: ToolnexusSidecar.V1.Request
end

defmodule ToolnexusSidecar.V1.CompleteToolCallsRequest do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.CompleteToolCallsRequest",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :results, 1, repeated: true, type: ToolnexusSidecar.V1.CompleteToolCallRequest
end

defmodule ToolnexusSidecar.V1.CompleteToolCallsResponse do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.CompleteToolCallsResponse",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :receipts, 1, repeated: true, type: ToolnexusSidecar.V1.CompleteToolCallResponse
end

defmodule ToolnexusSidecar.V1.ListToolsRequest do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.ListToolsRequest",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :page_size, 1, type: :int32, json_name: "pageSize"
  field :page_token, 2, type: :string, json_name: "pageToken"
end

defmodule ToolnexusSidecar.V1.ListToolsResponse do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.ListToolsResponse",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :tools, 1, repeated: true, type: ToolnexusSidecar.V1.Tool
  field :next_page_token, 2, type: :string, json_name: "nextPageToken"
  field :sources, 3, repeated: true, type: ToolnexusSidecar.V1.ToolSource
end

defmodule ToolnexusSidecar.V1.ToolSource do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.ToolSource",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :name, 1, type: :string
  field :kind, 2, type: :string
  field :state, 3, type: :string
  field :detail, 4, type: :string
end

defmodule ToolnexusSidecar.V1.DrainToolsRequest do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.DrainToolsRequest",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :stream_id, 1, type: :string, json_name: "streamId"
end

defmodule ToolnexusSidecar.V1.DrainToolsResponse do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.DrainToolsResponse",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3
end

defmodule ToolnexusSidecar.V1.DeleteToolRequest do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.DeleteToolRequest",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :name, 1, type: :string
end

defmodule ToolnexusSidecar.V1.DeleteToolResponse do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.DeleteToolResponse",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3
end

defmodule ToolnexusSidecar.V1.ToolService.Service do
  @moduledoc false

  use GRPC.Service, name: "toolnexus_sidecar.v1.ToolService", protoc_gen_elixir_version: "0.17.0"

  rpc :ServeTools,
      ToolnexusSidecar.V1.ServeToolsRequest,
      stream(ToolnexusSidecar.V1.ServeToolsResponse)

  rpc :CompleteToolCall,
      ToolnexusSidecar.V1.CompleteToolCallRequest,
      ToolnexusSidecar.V1.CompleteToolCallResponse

  rpc :CompleteToolCalls,
      ToolnexusSidecar.V1.CompleteToolCallsRequest,
      ToolnexusSidecar.V1.CompleteToolCallsResponse

  rpc :ListTools, ToolnexusSidecar.V1.ListToolsRequest, ToolnexusSidecar.V1.ListToolsResponse

  rpc :DrainTools, ToolnexusSidecar.V1.DrainToolsRequest, ToolnexusSidecar.V1.DrainToolsResponse

  rpc :DeleteTool, ToolnexusSidecar.V1.DeleteToolRequest, ToolnexusSidecar.V1.DeleteToolResponse
end

defmodule ToolnexusSidecar.V1.ToolService.Stub do
  @moduledoc false

  use GRPC.Stub, service: ToolnexusSidecar.V1.ToolService.Service
end
