defmodule ToolnexusSidecar.V1.IfBusy do
  @moduledoc false

  use Protobuf,
    enum: true,
    full_name: "toolnexus_sidecar.v1.IfBusy",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :IF_BUSY_UNSPECIFIED, 0
  field :IF_BUSY_QUEUE, 1
  field :IF_BUSY_REJECT, 2
  field :IF_BUSY_INTERRUPT, 3
  field :IF_BUSY_STEER, 4
end

defmodule ToolnexusSidecar.V1.CreateSessionRequest.LabelsEntry do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.CreateSessionRequest.LabelsEntry",
    map: true,
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :key, 1, type: :string
  field :value, 2, type: :string
end

defmodule ToolnexusSidecar.V1.CreateSessionRequest do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.CreateSessionRequest",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :session_id, 1, type: :string, json_name: "sessionId"

  field :labels, 2,
    repeated: true,
    type: ToolnexusSidecar.V1.CreateSessionRequest.LabelsEntry,
    map: true

  field :budget, 3, type: ToolnexusSidecar.V1.Budget
  field :idempotency_key, 4, type: :string, json_name: "idempotencyKey"
  field :account, 5, type: :string
end

defmodule ToolnexusSidecar.V1.CreateSessionResponse do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.CreateSessionResponse",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :session_id, 1, type: :string, json_name: "sessionId"
end

defmodule ToolnexusSidecar.V1.DeleteSessionRequest do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.DeleteSessionRequest",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :session_id, 1, type: :string, json_name: "sessionId"
end

defmodule ToolnexusSidecar.V1.DeleteSessionResponse do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.DeleteSessionResponse",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3
end

defmodule ToolnexusSidecar.V1.UpdateSessionRequest.SetLabelsEntry do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.UpdateSessionRequest.SetLabelsEntry",
    map: true,
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :key, 1, type: :string
  field :value, 2, type: :string
end

defmodule ToolnexusSidecar.V1.UpdateSessionRequest do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.UpdateSessionRequest",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :session_id, 1, type: :string, json_name: "sessionId"

  field :set_labels, 2,
    repeated: true,
    type: ToolnexusSidecar.V1.UpdateSessionRequest.SetLabelsEntry,
    json_name: "setLabels",
    map: true

  field :remove_labels, 3, repeated: true, type: :string, json_name: "removeLabels"
  field :budget, 4, type: ToolnexusSidecar.V1.Budget
  field :account, 5, type: :string
end

defmodule ToolnexusSidecar.V1.UpdateSessionResponse do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.UpdateSessionResponse",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :session, 1, type: ToolnexusSidecar.V1.Session
end

defmodule ToolnexusSidecar.V1.SpawnRequest.LabelsEntry do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.SpawnRequest.LabelsEntry",
    map: true,
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :key, 1, type: :string
  field :value, 2, type: :string
end

defmodule ToolnexusSidecar.V1.SpawnRequest do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.SpawnRequest",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :session_id, 1, type: :string, json_name: "sessionId"
  field :parent_id, 2, type: :string, json_name: "parentId"
  field :agent, 3, type: :string
  field :budget, 4, type: ToolnexusSidecar.V1.Budget
  field :labels, 5, repeated: true, type: ToolnexusSidecar.V1.SpawnRequest.LabelsEntry, map: true
  field :idempotency_key, 6, type: :string, json_name: "idempotencyKey"
  field :history, 7, type: ToolnexusSidecar.V1.History
  field :account, 8, type: :string
end

defmodule ToolnexusSidecar.V1.SpawnResponse do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.SpawnResponse",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :handle, 1, type: ToolnexusSidecar.V1.Handle
end

defmodule ToolnexusSidecar.V1.PostRequest do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.PostRequest",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :session_id, 1, type: :string, json_name: "sessionId"
  field :handle_id, 2, type: :string, json_name: "handleId"
  field :item, 3, type: ToolnexusSidecar.V1.InboxItem
  field :idempotency_key, 4, type: :string, json_name: "idempotencyKey"
end

defmodule ToolnexusSidecar.V1.PostResponse do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.PostResponse",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3
end

defmodule ToolnexusSidecar.V1.WakeRequest.ContextEntry do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.WakeRequest.ContextEntry",
    map: true,
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :key, 1, type: :string
  field :value, 2, type: :string
end

defmodule ToolnexusSidecar.V1.WakeRequest do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.WakeRequest",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :session_id, 1, type: :string, json_name: "sessionId"
  field :handle_id, 2, type: :string, json_name: "handleId"
  field :prompt, 3, type: :string
  field :if_busy, 4, type: ToolnexusSidecar.V1.IfBusy, json_name: "ifBusy", enum: true
  field :idempotency_key, 5, type: :string, json_name: "idempotencyKey"
  field :context, 6, repeated: true, type: ToolnexusSidecar.V1.WakeRequest.ContextEntry, map: true
  field :attachments, 7, repeated: true, type: ToolnexusSidecar.V1.Attachment
  field :retry, 8, type: :bool
end

defmodule ToolnexusSidecar.V1.WakeResponse do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.WakeResponse",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :task, 1, type: :int32
  field :queued, 2, type: :bool
end

defmodule ToolnexusSidecar.V1.WaitRequest do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.WaitRequest",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :session_id, 1, type: :string, json_name: "sessionId"
  field :handle_id, 2, type: :string, json_name: "handleId"
  field :task, 3, type: :int32
  field :timeout_ms, 4, type: :int64, json_name: "timeoutMs"
  field :until_settled, 5, type: :bool, json_name: "untilSettled"
end

defmodule ToolnexusSidecar.V1.WaitResponse do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.WaitResponse",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :result, 1, type: ToolnexusSidecar.V1.TaskResult
end

defmodule ToolnexusSidecar.V1.InterruptRequest do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.InterruptRequest",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :session_id, 1, type: :string, json_name: "sessionId"
  field :handle_id, 2, type: :string, json_name: "handleId"
  field :task, 3, type: :int32
  field :all, 4, type: :bool
  field :idempotency_key, 5, type: :string, json_name: "idempotencyKey"
end

defmodule ToolnexusSidecar.V1.InterruptResponse do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.InterruptResponse",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3
end

defmodule ToolnexusSidecar.V1.CloseHandleRequest do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.CloseHandleRequest",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :session_id, 1, type: :string, json_name: "sessionId"
  field :handle_id, 2, type: :string, json_name: "handleId"
  field :force, 3, type: :bool
end

defmodule ToolnexusSidecar.V1.CloseHandleResponse do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.CloseHandleResponse",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3
end

defmodule ToolnexusSidecar.V1.ResumeRequest do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.ResumeRequest",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :session_id, 1, type: :string, json_name: "sessionId"
  field :answer, 2, type: ToolnexusSidecar.V1.Answer
end

defmodule ToolnexusSidecar.V1.ResumeResponse do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.ResumeResponse",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3
end

defmodule ToolnexusSidecar.V1.PutScheduleRequest do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.PutScheduleRequest",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :session_id, 1, type: :string, json_name: "sessionId"
  field :handle_id, 2, type: :string, json_name: "handleId"
  field :schedule, 3, type: ToolnexusSidecar.V1.Schedule
  field :idempotency_key, 4, type: :string, json_name: "idempotencyKey"
end

defmodule ToolnexusSidecar.V1.PutScheduleResponse do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.PutScheduleResponse",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3
end

defmodule ToolnexusSidecar.V1.DeleteScheduleRequest do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.DeleteScheduleRequest",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :session_id, 1, type: :string, json_name: "sessionId"
  field :handle_id, 2, type: :string, json_name: "handleId"
  field :name, 3, type: :string
end

defmodule ToolnexusSidecar.V1.DeleteScheduleResponse do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.DeleteScheduleResponse",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3
end

defmodule ToolnexusSidecar.V1.RuntimeService.Service do
  @moduledoc false

  use GRPC.Service,
    name: "toolnexus_sidecar.v1.RuntimeService",
    protoc_gen_elixir_version: "0.17.0"

  rpc :CreateSession,
      ToolnexusSidecar.V1.CreateSessionRequest,
      ToolnexusSidecar.V1.CreateSessionResponse

  rpc :DeleteSession,
      ToolnexusSidecar.V1.DeleteSessionRequest,
      ToolnexusSidecar.V1.DeleteSessionResponse

  rpc :UpdateSession,
      ToolnexusSidecar.V1.UpdateSessionRequest,
      ToolnexusSidecar.V1.UpdateSessionResponse

  rpc :Spawn, ToolnexusSidecar.V1.SpawnRequest, ToolnexusSidecar.V1.SpawnResponse

  rpc :Post, ToolnexusSidecar.V1.PostRequest, ToolnexusSidecar.V1.PostResponse

  rpc :Wake, ToolnexusSidecar.V1.WakeRequest, ToolnexusSidecar.V1.WakeResponse

  rpc :Wait, ToolnexusSidecar.V1.WaitRequest, ToolnexusSidecar.V1.WaitResponse

  rpc :Interrupt, ToolnexusSidecar.V1.InterruptRequest, ToolnexusSidecar.V1.InterruptResponse

  rpc :CloseHandle,
      ToolnexusSidecar.V1.CloseHandleRequest,
      ToolnexusSidecar.V1.CloseHandleResponse

  rpc :Resume, ToolnexusSidecar.V1.ResumeRequest, ToolnexusSidecar.V1.ResumeResponse

  rpc :PutSchedule,
      ToolnexusSidecar.V1.PutScheduleRequest,
      ToolnexusSidecar.V1.PutScheduleResponse

  rpc :DeleteSchedule,
      ToolnexusSidecar.V1.DeleteScheduleRequest,
      ToolnexusSidecar.V1.DeleteScheduleResponse
end

defmodule ToolnexusSidecar.V1.RuntimeService.Stub do
  @moduledoc false

  use GRPC.Stub, service: ToolnexusSidecar.V1.RuntimeService.Service
end
