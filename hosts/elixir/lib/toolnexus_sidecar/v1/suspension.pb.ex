defmodule ToolnexusSidecar.V1.Request do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.Request",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :id, 1, type: :string
  field :kind, 2, type: :string
  field :prompt, 3, type: :string
  field :url, 4, type: :string
  field :data_json, 5, type: :string, json_name: "dataJson"
  field :expires_at, 6, type: Google.Protobuf.Timestamp, json_name: "expiresAt"
  field :handle_id, 7, type: :string, json_name: "handleId"
  field :call_id, 8, type: :string, json_name: "callId"
end

defmodule ToolnexusSidecar.V1.Answer do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.Answer",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :id, 1, type: :string
  field :ok, 2, type: :bool
  field :data_json, 3, type: :string, json_name: "dataJson"
  field :reason, 4, type: :string
  field :actor, 5, type: :string
  field :message, 6, type: :string
  field :arguments_json, 7, type: :string, json_name: "argumentsJson"
  field :token_name, 8, type: :string, json_name: "tokenName"
end
