defmodule ToolnexusSidecar.V1.Agent do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.Agent",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :name, 1, type: :string
  field :does, 2, type: :string
  field :soul, 3, type: :string
  field :model, 4, type: :string
  field :tools, 5, repeated: true, type: :string
  field :team, 6, repeated: true, type: :string
  field :budget, 7, type: ToolnexusSidecar.V1.Budget
  field :bounds, 8, type: ToolnexusSidecar.V1.Bounds
  field :require_approval, 9, repeated: true, type: :string, json_name: "requireApproval"
  field :guard, 10, type: :string
  field :completion, 11, type: ToolnexusSidecar.V1.Completion

  field :approval_timeout_ms, 12,
    proto3_optional: true,
    type: :int64,
    json_name: "approvalTimeoutMs"

  field :require_outcome, 13, repeated: true, type: :string, json_name: "requireOutcome"
  field :compaction, 14, type: ToolnexusSidecar.V1.Compaction
  field :settings, 15, type: ToolnexusSidecar.V1.ModelSettings
end

defmodule ToolnexusSidecar.V1.ModelSettings do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.ModelSettings",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :temperature, 1, proto3_optional: true, type: :double
  field :max_output_tokens, 2, proto3_optional: true, type: :int32, json_name: "maxOutputTokens"
  field :reasoning_effort, 3, type: :string, json_name: "reasoningEffort"
end

defmodule ToolnexusSidecar.V1.Compaction do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.Compaction",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :disabled, 1, type: :bool
  field :at_tokens, 2, proto3_optional: true, type: :int32, json_name: "atTokens"
  field :keep_tokens, 3, proto3_optional: true, type: :int32, json_name: "keepTokens"
  field :model, 4, type: :string
  field :instructions, 5, type: :string
end

defmodule ToolnexusSidecar.V1.Budget do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.Budget",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :max_turns, 1, proto3_optional: true, type: :int32, json_name: "maxTurns"
  field :max_tokens, 2, proto3_optional: true, type: :int64, json_name: "maxTokens"
  field :max_tool_calls, 3, proto3_optional: true, type: :int32, json_name: "maxToolCalls"
  field :max_wall_ms, 4, proto3_optional: true, type: :int64, json_name: "maxWallMs"
  field :max_children, 5, proto3_optional: true, type: :int32, json_name: "maxChildren"
  field :max_concurrent, 6, proto3_optional: true, type: :int32, json_name: "maxConcurrent"
  field :max_depth, 7, proto3_optional: true, type: :int32, json_name: "maxDepth"
end

defmodule ToolnexusSidecar.V1.Bounds do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.Bounds",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :max_tool_result_bytes, 1,
    proto3_optional: true,
    type: :int32,
    json_name: "maxToolResultBytes"

  field :max_evidence_bytes, 2, proto3_optional: true, type: :int32, json_name: "maxEvidenceBytes"
  field :max_response_bytes, 3, proto3_optional: true, type: :int32, json_name: "maxResponseBytes"
  field :stop_on_tool_error, 4, type: :bool, json_name: "stopOnToolError"
end

defmodule ToolnexusSidecar.V1.Completion do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.Completion",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :verifier, 1, type: :string
  field :output_schema_json, 2, type: :string, json_name: "outputSchemaJson"
  field :max_attempts, 3, proto3_optional: true, type: :int32, json_name: "maxAttempts"
end

defmodule ToolnexusSidecar.V1.PutAgentRequest do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.PutAgentRequest",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :agent, 1, type: ToolnexusSidecar.V1.Agent
end

defmodule ToolnexusSidecar.V1.PutAgentResponse do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.PutAgentResponse",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3
end

defmodule ToolnexusSidecar.V1.ListAgentsRequest do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.ListAgentsRequest",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :page_size, 1, type: :int32, json_name: "pageSize"
  field :page_token, 2, type: :string, json_name: "pageToken"
end

defmodule ToolnexusSidecar.V1.ListAgentsResponse do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.ListAgentsResponse",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :agents, 1, repeated: true, type: ToolnexusSidecar.V1.Agent
  field :next_page_token, 2, type: :string, json_name: "nextPageToken"
end

defmodule ToolnexusSidecar.V1.DeleteAgentRequest do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.DeleteAgentRequest",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :name, 1, type: :string
end

defmodule ToolnexusSidecar.V1.DeleteAgentResponse do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.DeleteAgentResponse",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3
end

defmodule ToolnexusSidecar.V1.AgentService.Service do
  @moduledoc false

  use GRPC.Service, name: "toolnexus_sidecar.v1.AgentService", protoc_gen_elixir_version: "0.17.0"

  rpc :PutAgent, ToolnexusSidecar.V1.PutAgentRequest, ToolnexusSidecar.V1.PutAgentResponse

  rpc :ListAgents, ToolnexusSidecar.V1.ListAgentsRequest, ToolnexusSidecar.V1.ListAgentsResponse

  rpc :DeleteAgent,
      ToolnexusSidecar.V1.DeleteAgentRequest,
      ToolnexusSidecar.V1.DeleteAgentResponse
end

defmodule ToolnexusSidecar.V1.AgentService.Stub do
  @moduledoc false

  use GRPC.Stub, service: ToolnexusSidecar.V1.AgentService.Service
end
