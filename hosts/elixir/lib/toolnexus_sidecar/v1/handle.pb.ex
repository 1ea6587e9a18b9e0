defmodule ToolnexusSidecar.V1.WaitingOn do
  @moduledoc false

  use Protobuf,
    enum: true,
    full_name: "toolnexus_sidecar.v1.WaitingOn",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :WAITING_ON_UNSPECIFIED, 0
  field :WAITING_ON_MODEL, 1
  field :WAITING_ON_TOOL, 2
  field :WAITING_ON_HOST, 3
  field :WAITING_ON_CHILD, 4
  field :WAITING_ON_ANSWER, 5
  field :WAITING_ON_SLOT, 6
  field :WAITING_ON_RETRY, 7
  field :WAITING_ON_SOURCE, 8
  field :WAITING_ON_FUNDS, 9
end

defmodule ToolnexusSidecar.V1.Session.LabelsEntry do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.Session.LabelsEntry",
    map: true,
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :key, 1, type: :string
  field :value, 2, type: :string
end

defmodule ToolnexusSidecar.V1.Session do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.Session",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :id, 1, type: :string
  field :uid, 2, type: :string
  field :labels, 3, repeated: true, type: ToolnexusSidecar.V1.Session.LabelsEntry, map: true
  field :budget, 4, type: ToolnexusSidecar.V1.Budget
  field :usage, 5, type: ToolnexusSidecar.V1.Usage
  field :account, 6, type: :string
  field :closed, 7, type: :bool
  field :create_time, 8, type: Google.Protobuf.Timestamp, json_name: "createTime"
  field :update_time, 9, type: Google.Protobuf.Timestamp, json_name: "updateTime"
end

defmodule ToolnexusSidecar.V1.Handle.LabelsEntry do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.Handle.LabelsEntry",
    map: true,
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :key, 1, type: :string
  field :value, 2, type: :string
end

defmodule ToolnexusSidecar.V1.Handle do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.Handle",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :session_id, 1, type: :string, json_name: "sessionId"
  field :id, 2, type: :string
  field :agent, 3, type: :string
  field :state, 4, type: ToolnexusSidecar.V1.HandleState, enum: true
  field :labels, 5, repeated: true, type: ToolnexusSidecar.V1.Handle.LabelsEntry, map: true
  field :budget, 6, type: ToolnexusSidecar.V1.Budget
  field :usage, 7, type: ToolnexusSidecar.V1.Usage
  field :inbox_size, 8, type: :int32, json_name: "inboxSize"
  field :queued_tasks, 9, type: :int32, json_name: "queuedTasks"
  field :task, 10, type: :int32

  field :last_status, 11,
    type: ToolnexusSidecar.V1.TaskStatus,
    json_name: "lastStatus",
    enum: true

  field :last_limit, 12, type: ToolnexusSidecar.V1.Limit, json_name: "lastLimit", enum: true

  field :open_requests, 13,
    repeated: true,
    type: ToolnexusSidecar.V1.Request,
    json_name: "openRequests"

  field :sequence, 14, type: :int64
  field :update_time, 15, type: Google.Protobuf.Timestamp, json_name: "updateTime"
  field :state_time, 16, type: Google.Protobuf.Timestamp, json_name: "stateTime"
  field :own_usage, 17, type: ToolnexusSidecar.V1.Usage, json_name: "ownUsage"

  field :waiting_on, 18,
    repeated: true,
    type: ToolnexusSidecar.V1.WaitingOn,
    json_name: "waitingOn",
    enum: true

  field :last_error_code, 19,
    type: ToolnexusSidecar.V1.ErrorCode,
    json_name: "lastErrorCode",
    enum: true

  field :session_uid, 20, type: :string, json_name: "sessionUid"
  field :model, 21, type: :string
  field :waiting_tools, 22, repeated: true, type: :string, json_name: "waitingTools"
  field :failure, 23, type: ToolnexusSidecar.V1.Failure
  field :schedules, 24, repeated: true, type: ToolnexusSidecar.V1.Schedule
end

defmodule ToolnexusSidecar.V1.Schedule.ContextEntry do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.Schedule.ContextEntry",
    map: true,
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :key, 1, type: :string
  field :value, 2, type: :string
end

defmodule ToolnexusSidecar.V1.Schedule do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.Schedule",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :name, 1, type: :string
  field :prompt, 2, type: :string
  field :time, 3, type: Google.Protobuf.Timestamp
  field :every_ms, 4, type: :int64, json_name: "everyMs"
  field :context, 5, repeated: true, type: ToolnexusSidecar.V1.Schedule.ContextEntry, map: true
end

defmodule ToolnexusSidecar.V1.Usage do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.Usage",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :prompt_tokens, 1, type: :int64, json_name: "promptTokens"
  field :completion_tokens, 2, type: :int64, json_name: "completionTokens"
  field :total_tokens, 3, type: :int64, json_name: "totalTokens"
  field :cached_tokens, 4, type: :int64, json_name: "cachedTokens"
  field :model_requests, 5, type: :int32, json_name: "modelRequests"
  field :tool_calls, 6, type: :int32, json_name: "toolCalls"
  field :cost_micros, 7, proto3_optional: true, type: :int64, json_name: "costMicros"
  field :cache_write_tokens, 8, type: :int64, json_name: "cacheWriteTokens"
  field :reasoning_tokens, 9, type: :int64, json_name: "reasoningTokens"
end

defmodule ToolnexusSidecar.V1.InboxItem do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.InboxItem",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :sender, 1, type: :string
  field :channel, 2, type: :string
  field :text, 3, type: :string
end

defmodule ToolnexusSidecar.V1.TaskResult do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.TaskResult",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :status, 1, type: ToolnexusSidecar.V1.TaskStatus, enum: true
  field :limit, 2, type: ToolnexusSidecar.V1.Limit, enum: true
  field :text, 3, type: :string
  field :is_error, 4, type: :bool, json_name: "isError"
  field :pending, 5, type: ToolnexusSidecar.V1.Request
  field :failure, 6, type: ToolnexusSidecar.V1.Failure
  field :turns, 7, type: :int32
  field :total_tokens, 8, type: :int64, json_name: "totalTokens"
  field :own_tokens, 9, type: :int64, json_name: "ownTokens"
  field :task, 10, type: :int32
  field :usage, 11, type: ToolnexusSidecar.V1.Usage

  field :tool_calls, 12,
    repeated: true,
    type: ToolnexusSidecar.V1.ToolRecord,
    json_name: "toolCalls"

  field :partial_text, 13, type: :string, json_name: "partialText"
end

defmodule ToolnexusSidecar.V1.Entry do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.Entry",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  oneof :kind, 0

  field :task, 1, type: :int32
  field :input, 2, type: ToolnexusSidecar.V1.Input, oneof: 0
  field :reply, 3, type: ToolnexusSidecar.V1.Reply, oneof: 0
  field :tool, 4, type: ToolnexusSidecar.V1.ToolRecord, oneof: 0
  field :summary, 5, type: ToolnexusSidecar.V1.Summary, oneof: 0
  field :time, 6, type: Google.Protobuf.Timestamp
end

defmodule ToolnexusSidecar.V1.Summary do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.Summary",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :text, 1, type: :string
  field :usage, 2, type: ToolnexusSidecar.V1.Usage
end

defmodule ToolnexusSidecar.V1.History do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.History",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :entries, 1, repeated: true, type: ToolnexusSidecar.V1.Entry
  field :fork, 2, type: ToolnexusSidecar.V1.Fork
end

defmodule ToolnexusSidecar.V1.Fork do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.Fork",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :session_id, 1, type: :string, json_name: "sessionId"
  field :handle_id, 2, type: :string, json_name: "handleId"
  field :before_task, 3, type: :int32, json_name: "beforeTask"
end

defmodule ToolnexusSidecar.V1.Input do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.Input",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :prompt, 1, type: :string
  field :inbox, 2, repeated: true, type: ToolnexusSidecar.V1.InboxItem
  field :completion_feedback, 3, type: :string, json_name: "completionFeedback"
  field :attachments, 4, repeated: true, type: ToolnexusSidecar.V1.Attachment
end

defmodule ToolnexusSidecar.V1.Reply do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.Reply",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :text, 1, type: :string
  field :tool_calls, 2, repeated: true, type: ToolnexusSidecar.V1.ToolCall, json_name: "toolCalls"
  field :usage, 3, type: ToolnexusSidecar.V1.Usage
  field :model, 4, type: :string
  field :reasoning, 5, type: :string
  field :provider_request_id, 6, type: :string, json_name: "providerRequestId"
  field :duration_ms, 7, type: :int64, json_name: "durationMs"
end
