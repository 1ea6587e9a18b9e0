defmodule ToolnexusSidecar.V1.Event do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.Event",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  oneof :kind, 0

  field :session_id, 1, type: :string, json_name: "sessionId"
  field :sequence, 2, type: :int64
  field :time, 3, type: Google.Protobuf.Timestamp
  field :handle_id, 4, type: :string, json_name: "handleId"
  field :task, 5, type: :int32
  field :spawned, 10, type: ToolnexusSidecar.V1.Spawned, oneof: 0

  field :state_changed, 11,
    type: ToolnexusSidecar.V1.StateChanged,
    json_name: "stateChanged",
    oneof: 0

  field :posted, 12, type: ToolnexusSidecar.V1.InboxItem, oneof: 0
  field :task_queued, 13, type: ToolnexusSidecar.V1.TaskQueued, json_name: "taskQueued", oneof: 0

  field :task_started, 14,
    type: ToolnexusSidecar.V1.TaskStarted,
    json_name: "taskStarted",
    oneof: 0

  field :text_delta, 15, type: ToolnexusSidecar.V1.TextDelta, json_name: "textDelta", oneof: 0
  field :model_replied, 16, type: ToolnexusSidecar.V1.Reply, json_name: "modelReplied", oneof: 0

  field :model_retried, 17,
    type: ToolnexusSidecar.V1.ModelRetried,
    json_name: "modelRetried",
    oneof: 0

  field :tool_called, 18, type: ToolnexusSidecar.V1.ToolCall, json_name: "toolCalled", oneof: 0

  field :tool_finished, 19,
    type: ToolnexusSidecar.V1.ToolRecord,
    json_name: "toolFinished",
    oneof: 0

  field :request_opened, 20,
    type: ToolnexusSidecar.V1.Request,
    json_name: "requestOpened",
    oneof: 0

  field :request_answered, 21,
    type: ToolnexusSidecar.V1.Answer,
    json_name: "requestAnswered",
    oneof: 0

  field :task_settled, 22,
    type: ToolnexusSidecar.V1.TaskResult,
    json_name: "taskSettled",
    oneof: 0

  field :steered, 23, type: ToolnexusSidecar.V1.Input, oneof: 0
  field :compacted, 24, type: ToolnexusSidecar.V1.Summary, oneof: 0

  field :reasoning_delta, 25,
    type: ToolnexusSidecar.V1.TextDelta,
    json_name: "reasoningDelta",
    oneof: 0

  field :call_delta, 26, type: ToolnexusSidecar.V1.CallDelta, json_name: "callDelta", oneof: 0
end

defmodule ToolnexusSidecar.V1.Spawned do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.Spawned",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :agent, 1, type: :string
  field :parent_id, 2, type: :string, json_name: "parentId"
end

defmodule ToolnexusSidecar.V1.StateChanged do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.StateChanged",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :previous, 1, type: ToolnexusSidecar.V1.HandleState, enum: true
  field :current, 2, type: ToolnexusSidecar.V1.HandleState, enum: true
end

defmodule ToolnexusSidecar.V1.TaskQueued do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.TaskQueued",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :prompt, 1, type: :string
end

defmodule ToolnexusSidecar.V1.TaskStarted do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.TaskStarted",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :input, 1, type: ToolnexusSidecar.V1.Input
end

defmodule ToolnexusSidecar.V1.ModelRetried do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.ModelRetried",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :failure, 1, type: ToolnexusSidecar.V1.Failure
  field :attempt, 2, type: :int32
  field :delay_ms, 3, type: :int64, json_name: "delayMs"
end

defmodule ToolnexusSidecar.V1.TextDelta do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.TextDelta",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :text, 1, type: :string
  field :offset, 2, type: :int32
end

defmodule ToolnexusSidecar.V1.CallDelta do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.CallDelta",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :index, 1, type: :int32
  field :name, 2, type: :string
  field :arguments, 3, type: ToolnexusSidecar.V1.TextDelta
end

defmodule ToolnexusSidecar.V1.WatchRequest do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.WatchRequest",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :session_id, 1, type: :string, json_name: "sessionId"
  field :handle_id, 2, type: :string, json_name: "handleId"
  field :after_sequence, 3, type: :int64, json_name: "afterSequence"
  field :include_deltas, 4, type: :bool, json_name: "includeDeltas"
  field :session_uid, 5, type: :string, json_name: "sessionUid"
  field :include_drafts, 6, type: :bool, json_name: "includeDrafts"
end

defmodule ToolnexusSidecar.V1.WatchResponse do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.WatchResponse",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :events, 1, repeated: true, type: ToolnexusSidecar.V1.Event
  field :session_uid, 2, type: :string, json_name: "sessionUid"
end

defmodule ToolnexusSidecar.V1.HandleFilter.LabelsEntry do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.HandleFilter.LabelsEntry",
    map: true,
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :key, 1, type: :string
  field :value, 2, type: :string
end

defmodule ToolnexusSidecar.V1.HandleFilter do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.HandleFilter",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :session_id, 1, type: :string, json_name: "sessionId"
  field :agent, 2, type: :string
  field :states, 3, repeated: true, type: ToolnexusSidecar.V1.HandleState, enum: true
  field :labels, 4, repeated: true, type: ToolnexusSidecar.V1.HandleFilter.LabelsEntry, map: true

  field :last_statuses, 5,
    repeated: true,
    type: ToolnexusSidecar.V1.TaskStatus,
    json_name: "lastStatuses",
    enum: true

  field :updated_after, 6, type: Google.Protobuf.Timestamp, json_name: "updatedAfter"
end

defmodule ToolnexusSidecar.V1.WatchHandlesRequest do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.WatchHandlesRequest",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :filter, 1, type: ToolnexusSidecar.V1.HandleFilter
end

defmodule ToolnexusSidecar.V1.WatchHandlesResponse do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.WatchHandlesResponse",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :handles, 1, repeated: true, type: ToolnexusSidecar.V1.Handle
  field :removed, 2, repeated: true, type: ToolnexusSidecar.V1.Handle
  field :synced, 3, type: :bool
end

defmodule ToolnexusSidecar.V1.ListHandlesRequest do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.ListHandlesRequest",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :filter, 1, type: ToolnexusSidecar.V1.HandleFilter
  field :page_size, 2, type: :int32, json_name: "pageSize"
  field :page_token, 3, type: :string, json_name: "pageToken"
  field :include_total, 4, type: :bool, json_name: "includeTotal"
end

defmodule ToolnexusSidecar.V1.ListHandlesResponse do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.ListHandlesResponse",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :handles, 1, repeated: true, type: ToolnexusSidecar.V1.Handle
  field :next_page_token, 2, type: :string, json_name: "nextPageToken"
  field :total, 3, type: :int64
end

defmodule ToolnexusSidecar.V1.InspectRequest do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.InspectRequest",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :session_id, 1, type: :string, json_name: "sessionId"
  field :handle_id, 2, type: :string, json_name: "handleId"
end

defmodule ToolnexusSidecar.V1.InspectResponse do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.InspectResponse",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :handle, 1, type: ToolnexusSidecar.V1.Handle
end

defmodule ToolnexusSidecar.V1.GetTranscriptRequest do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.GetTranscriptRequest",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :session_id, 1, type: :string, json_name: "sessionId"
  field :handle_id, 2, type: :string, json_name: "handleId"
  field :page_size, 3, type: :int32, json_name: "pageSize"
  field :page_token, 4, type: :string, json_name: "pageToken"
end

defmodule ToolnexusSidecar.V1.GetTranscriptResponse do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.GetTranscriptResponse",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :entries, 1, repeated: true, type: ToolnexusSidecar.V1.Entry
  field :next_page_token, 2, type: :string, json_name: "nextPageToken"
  field :sequence, 3, type: :int64
end

defmodule ToolnexusSidecar.V1.ListSessionsRequest.LabelsEntry do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.ListSessionsRequest.LabelsEntry",
    map: true,
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :key, 1, type: :string
  field :value, 2, type: :string
end

defmodule ToolnexusSidecar.V1.ListSessionsRequest do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.ListSessionsRequest",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :labels, 1,
    repeated: true,
    type: ToolnexusSidecar.V1.ListSessionsRequest.LabelsEntry,
    map: true

  field :account, 2, type: :string
  field :page_size, 3, type: :int32, json_name: "pageSize"
  field :page_token, 4, type: :string, json_name: "pageToken"
end

defmodule ToolnexusSidecar.V1.ListSessionsResponse do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.ListSessionsResponse",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :sessions, 1, repeated: true, type: ToolnexusSidecar.V1.Session
  field :next_page_token, 2, type: :string, json_name: "nextPageToken"
end

defmodule ToolnexusSidecar.V1.GetAttachmentRequest do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.GetAttachmentRequest",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :session_id, 1, type: :string, json_name: "sessionId"
  field :digest, 2, type: :string
end

defmodule ToolnexusSidecar.V1.GetAttachmentResponse do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.GetAttachmentResponse",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :data, 1, type: :bytes
end

defmodule ToolnexusSidecar.V1.GetModelRequestRequest do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.GetModelRequestRequest",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :session_id, 1, type: :string, json_name: "sessionId"
  field :handle_id, 2, type: :string, json_name: "handleId"
  field :task, 3, type: :int32
  field :turn, 4, type: :int32
end

defmodule ToolnexusSidecar.V1.GetModelRequestResponse do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.GetModelRequestResponse",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :data, 1, type: :bytes
end

defmodule ToolnexusSidecar.V1.WatchService.Service do
  @moduledoc false

  use GRPC.Service, name: "toolnexus_sidecar.v1.WatchService", protoc_gen_elixir_version: "0.17.0"

  rpc :Watch, ToolnexusSidecar.V1.WatchRequest, stream(ToolnexusSidecar.V1.WatchResponse)

  rpc :WatchHandles,
      ToolnexusSidecar.V1.WatchHandlesRequest,
      stream(ToolnexusSidecar.V1.WatchHandlesResponse)

  rpc :ListHandles,
      ToolnexusSidecar.V1.ListHandlesRequest,
      ToolnexusSidecar.V1.ListHandlesResponse

  rpc :Inspect, ToolnexusSidecar.V1.InspectRequest, ToolnexusSidecar.V1.InspectResponse

  rpc :GetTranscript,
      ToolnexusSidecar.V1.GetTranscriptRequest,
      ToolnexusSidecar.V1.GetTranscriptResponse

  rpc :ListSessions,
      ToolnexusSidecar.V1.ListSessionsRequest,
      ToolnexusSidecar.V1.ListSessionsResponse

  rpc :GetAttachment,
      ToolnexusSidecar.V1.GetAttachmentRequest,
      stream(ToolnexusSidecar.V1.GetAttachmentResponse)

  rpc :GetModelRequest,
      ToolnexusSidecar.V1.GetModelRequestRequest,
      stream(ToolnexusSidecar.V1.GetModelRequestResponse)
end

defmodule ToolnexusSidecar.V1.WatchService.Stub do
  @moduledoc false

  use GRPC.Stub, service: ToolnexusSidecar.V1.WatchService.Service
end
