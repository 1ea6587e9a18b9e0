defmodule ToolnexusSidecar.V1.TaskStatus do
  @moduledoc false

  use Protobuf,
    enum: true,
    full_name: "toolnexus_sidecar.v1.TaskStatus",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :TASK_STATUS_UNSPECIFIED, 0
  field :TASK_STATUS_DONE, 1
  field :TASK_STATUS_PENDING, 2
  field :TASK_STATUS_INCOMPLETE, 3
  field :TASK_STATUS_INTERRUPTED, 4
  field :TASK_STATUS_CLOSED, 5
  field :TASK_STATUS_TIMEOUT, 6
  field :TASK_STATUS_ERROR, 7
end

defmodule ToolnexusSidecar.V1.RunStatus do
  @moduledoc false

  use Protobuf,
    enum: true,
    full_name: "toolnexus_sidecar.v1.RunStatus",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :RUN_STATUS_UNSPECIFIED, 0
  field :RUN_STATUS_DONE, 1
  field :RUN_STATUS_PENDING, 2
  field :RUN_STATUS_INCOMPLETE, 3
end

defmodule ToolnexusSidecar.V1.Limit do
  @moduledoc false

  use Protobuf,
    enum: true,
    full_name: "toolnexus_sidecar.v1.Limit",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :LIMIT_UNSPECIFIED, 0
  field :LIMIT_MAX_TURNS, 1
  field :LIMIT_MAX_TOKENS, 2
  field :LIMIT_MAX_TOOL_CALLS, 3
  field :LIMIT_MAX_WALL_MS, 4
  field :LIMIT_MAX_CHILDREN, 5
  field :LIMIT_MAX_CONCURRENT, 6
  field :LIMIT_MAX_DEPTH, 7
  field :LIMIT_COMPLETION, 8
  field :LIMIT_TIMEOUT, 9
end

defmodule ToolnexusSidecar.V1.HandleState do
  @moduledoc false

  use Protobuf,
    enum: true,
    full_name: "toolnexus_sidecar.v1.HandleState",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :HANDLE_STATE_UNSPECIFIED, 0
  field :HANDLE_STATE_IDLE, 1
  field :HANDLE_STATE_RUNNING, 2
  field :HANDLE_STATE_SUSPENDED, 3
  field :HANDLE_STATE_CLOSED, 4
end

defmodule ToolnexusSidecar.V1.GetVocabularyRequest do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.GetVocabularyRequest",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3
end

defmodule ToolnexusSidecar.V1.GetVocabularyResponse do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.GetVocabularyResponse",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :task_statuses, 1,
    repeated: true,
    type: ToolnexusSidecar.V1.Term,
    json_name: "taskStatuses"

  field :run_statuses, 2, repeated: true, type: ToolnexusSidecar.V1.Term, json_name: "runStatuses"
  field :limits, 3, repeated: true, type: ToolnexusSidecar.V1.Term

  field :handle_states, 4,
    repeated: true,
    type: ToolnexusSidecar.V1.Term,
    json_name: "handleStates"

  field :contract_revision, 5, type: :int32, json_name: "contractRevision"
end

defmodule ToolnexusSidecar.V1.Term do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.Term",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :number, 1, type: :int32
  field :name, 2, type: :string
  field :canonical, 3, type: :string
end

defmodule ToolnexusSidecar.V1.VocabularyService.Service do
  @moduledoc false

  use GRPC.Service,
    name: "toolnexus_sidecar.v1.VocabularyService",
    protoc_gen_elixir_version: "0.17.0"

  rpc :GetVocabulary,
      ToolnexusSidecar.V1.GetVocabularyRequest,
      ToolnexusSidecar.V1.GetVocabularyResponse
end

defmodule ToolnexusSidecar.V1.VocabularyService.Stub do
  @moduledoc false

  use GRPC.Stub, service: ToolnexusSidecar.V1.VocabularyService.Service
end
