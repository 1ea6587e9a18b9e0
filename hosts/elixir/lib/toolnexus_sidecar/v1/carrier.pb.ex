defmodule ToolnexusSidecar.V1.CarryRequest do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.CarryRequest",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :frames, 1, repeated: true, type: ToolnexusSidecar.V1.HostFrame
end

defmodule ToolnexusSidecar.V1.HostFrame do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.HostFrame",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  oneof :kind, 0

  field :call, 1, type: :uint64
  field :start, 2, type: ToolnexusSidecar.V1.CallStart, oneof: 0
  field :cancel, 3, type: ToolnexusSidecar.V1.CallCancel, oneof: 0
  field :credit, 4, type: :uint32, oneof: 0
end

defmodule ToolnexusSidecar.V1.CallStart do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.CallStart",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :method, 1, type: :string
  field :request, 2, type: :bytes
  field :traceparent, 3, type: :string
end

defmodule ToolnexusSidecar.V1.CallCancel do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.CallCancel",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3
end

defmodule ToolnexusSidecar.V1.CarryResponse do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.CarryResponse",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :ready, 1, type: ToolnexusSidecar.V1.CarrierReady
  field :frames, 2, repeated: true, type: ToolnexusSidecar.V1.SidecarFrame
end

defmodule ToolnexusSidecar.V1.CarrierReady do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.CarrierReady",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :contract_revision, 1, type: :int32, json_name: "contractRevision"
  field :window_bytes, 2, type: :uint32, json_name: "windowBytes"
end

defmodule ToolnexusSidecar.V1.SidecarFrame do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.SidecarFrame",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :call, 1, type: :uint64
  field :message, 2, proto3_optional: true, type: :bytes
  field :end, 3, type: ToolnexusSidecar.V1.CallEnd
end

defmodule ToolnexusSidecar.V1.CallEnd do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.CallEnd",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :code, 1, type: :int32
  field :message, 2, type: :string
  field :details, 3, type: :bytes
end

defmodule ToolnexusSidecar.V1.CarrierService.Service do
  @moduledoc false

  use GRPC.Service,
    name: "toolnexus_sidecar.v1.CarrierService",
    protoc_gen_elixir_version: "0.17.0"

  rpc :Carry, stream(ToolnexusSidecar.V1.CarryRequest), stream(ToolnexusSidecar.V1.CarryResponse)
end

defmodule ToolnexusSidecar.V1.CarrierService.Stub do
  @moduledoc false

  use GRPC.Stub, service: ToolnexusSidecar.V1.CarrierService.Service
end
