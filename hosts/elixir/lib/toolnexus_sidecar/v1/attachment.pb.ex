defmodule ToolnexusSidecar.V1.Attachment do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.Attachment",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :media_type, 1, type: :string, json_name: "mediaType"
  field :name, 2, type: :string
  field :data, 3, type: :bytes
  field :digest, 4, type: :string
  field :size, 5, type: :int64
end
