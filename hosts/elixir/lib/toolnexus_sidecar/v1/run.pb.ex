defmodule ToolnexusSidecar.V1.RunRequest.LabelsEntry do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.RunRequest.LabelsEntry",
    map: true,
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :key, 1, type: :string
  field :value, 2, type: :string
end

defmodule ToolnexusSidecar.V1.RunRequest.ContextEntry do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.RunRequest.ContextEntry",
    map: true,
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :key, 1, type: :string
  field :value, 2, type: :string
end

defmodule ToolnexusSidecar.V1.RunRequest do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.RunRequest",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  oneof :who, 0

  oneof :input, 1

  field :agent, 1, type: :string, oneof: 0
  field :definition, 2, type: ToolnexusSidecar.V1.Agent, oneof: 0
  field :prompt, 3, type: :string, oneof: 1
  field :answer, 4, type: ToolnexusSidecar.V1.Answer, oneof: 1
  field :retry, 13, type: :bool, oneof: 1
  field :session_id, 5, type: :string, json_name: "sessionId"
  field :labels, 6, repeated: true, type: ToolnexusSidecar.V1.RunRequest.LabelsEntry, map: true
  field :timeout_ms, 7, type: :int64, json_name: "timeoutMs"
  field :detach, 8, type: :bool
  field :if_busy, 9, type: ToolnexusSidecar.V1.IfBusy, json_name: "ifBusy", enum: true
  field :idempotency_key, 10, type: :string, json_name: "idempotencyKey"
  field :context, 11, repeated: true, type: ToolnexusSidecar.V1.RunRequest.ContextEntry, map: true
  field :new_handle, 12, type: :bool, json_name: "newHandle"
  field :attachments, 14, repeated: true, type: ToolnexusSidecar.V1.Attachment
  field :history, 15, type: ToolnexusSidecar.V1.History
  field :handle_id, 16, type: :string, json_name: "handleId"
  field :model, 17, type: :string
  field :settings, 18, type: ToolnexusSidecar.V1.ModelSettings
  field :account, 19, type: :string
end

defmodule ToolnexusSidecar.V1.RunResponse do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.RunResponse",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :result, 1, type: ToolnexusSidecar.V1.RunResult
end

defmodule ToolnexusSidecar.V1.RunResult do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.RunResult",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :status, 1, type: ToolnexusSidecar.V1.RunStatus, enum: true
  field :limit, 2, type: ToolnexusSidecar.V1.Limit, enum: true
  field :text, 3, type: :string
  field :pending, 4, type: ToolnexusSidecar.V1.Request

  field :tool_calls, 5,
    repeated: true,
    type: ToolnexusSidecar.V1.ToolRecord,
    json_name: "toolCalls"

  field :turns, 6, type: :int32
  field :usage, 7, type: ToolnexusSidecar.V1.Usage
  field :model, 8, type: :string
  field :session_id, 9, type: :string, json_name: "sessionId"
  field :handle_id, 10, type: :string, json_name: "handleId"
  field :task, 11, type: :int32
  field :failure, 12, type: ToolnexusSidecar.V1.Failure
end

defmodule ToolnexusSidecar.V1.StreamRunRequest do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.StreamRunRequest",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :run, 1, type: ToolnexusSidecar.V1.RunRequest
  field :include_drafts, 2, type: :bool, json_name: "includeDrafts"
end

defmodule ToolnexusSidecar.V1.StreamRunResponse do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.StreamRunResponse",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :events, 1, repeated: true, type: ToolnexusSidecar.V1.Event
  field :result, 2, type: ToolnexusSidecar.V1.RunResult
end

defmodule ToolnexusSidecar.V1.RunService.Service do
  @moduledoc false

  use GRPC.Service, name: "toolnexus_sidecar.v1.RunService", protoc_gen_elixir_version: "0.17.0"

  rpc :Run, ToolnexusSidecar.V1.RunRequest, ToolnexusSidecar.V1.RunResponse

  rpc :StreamRun,
      ToolnexusSidecar.V1.StreamRunRequest,
      stream(ToolnexusSidecar.V1.StreamRunResponse)
end

defmodule ToolnexusSidecar.V1.RunService.Stub do
  @moduledoc false

  use GRPC.Stub, service: ToolnexusSidecar.V1.RunService.Service
end
