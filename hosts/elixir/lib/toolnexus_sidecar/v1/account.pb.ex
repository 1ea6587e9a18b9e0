defmodule ToolnexusSidecar.V1.Period do
  @moduledoc false

  use Protobuf,
    enum: true,
    full_name: "toolnexus_sidecar.v1.Period",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :PERIOD_UNSPECIFIED, 0
  field :PERIOD_DAY, 1
  field :PERIOD_MONTH, 2
end

defmodule ToolnexusSidecar.V1.Account do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.Account",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :id, 1, type: :string
  field :max_cost_micros, 2, proto3_optional: true, type: :int64, json_name: "maxCostMicros"
  field :max_tokens, 3, proto3_optional: true, type: :int64, json_name: "maxTokens"
  field :period, 4, type: ToolnexusSidecar.V1.Period, enum: true
  field :usage, 5, type: ToolnexusSidecar.V1.Usage
  field :reserved_cost_micros, 6, type: :int64, json_name: "reservedCostMicros"
  field :reserved_tokens, 7, type: :int64, json_name: "reservedTokens"
end

defmodule ToolnexusSidecar.V1.Spend do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.Spend",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :account, 1, type: :string
  field :day, 2, type: Google.Protobuf.Timestamp
  field :model, 3, type: :string
  field :usage, 4, type: ToolnexusSidecar.V1.Usage
end

defmodule ToolnexusSidecar.V1.PutAccountRequest do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.PutAccountRequest",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :account, 1, type: ToolnexusSidecar.V1.Account
end

defmodule ToolnexusSidecar.V1.PutAccountResponse do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.PutAccountResponse",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :account, 1, type: ToolnexusSidecar.V1.Account
end

defmodule ToolnexusSidecar.V1.GetAccountRequest do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.GetAccountRequest",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :id, 1, type: :string
end

defmodule ToolnexusSidecar.V1.GetAccountResponse do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.GetAccountResponse",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :account, 1, type: ToolnexusSidecar.V1.Account
end

defmodule ToolnexusSidecar.V1.ListAccountsRequest do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.ListAccountsRequest",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :page_size, 1, type: :int32, json_name: "pageSize"
  field :page_token, 2, type: :string, json_name: "pageToken"
end

defmodule ToolnexusSidecar.V1.ListAccountsResponse do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.ListAccountsResponse",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :accounts, 1, repeated: true, type: ToolnexusSidecar.V1.Account
  field :next_page_token, 2, type: :string, json_name: "nextPageToken"
end

defmodule ToolnexusSidecar.V1.DeleteAccountRequest do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.DeleteAccountRequest",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :id, 1, type: :string
end

defmodule ToolnexusSidecar.V1.DeleteAccountResponse do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.DeleteAccountResponse",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3
end

defmodule ToolnexusSidecar.V1.ListSpendRequest do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.ListSpendRequest",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :account, 1, type: :string
  field :since, 2, type: Google.Protobuf.Timestamp
  field :page_size, 3, type: :int32, json_name: "pageSize"
  field :page_token, 4, type: :string, json_name: "pageToken"
end

defmodule ToolnexusSidecar.V1.ListSpendResponse do
  @moduledoc false

  use Protobuf,
    full_name: "toolnexus_sidecar.v1.ListSpendResponse",
    protoc_gen_elixir_version: "0.17.0",
    syntax: :proto3

  field :spend, 1, repeated: true, type: ToolnexusSidecar.V1.Spend
  field :next_page_token, 2, type: :string, json_name: "nextPageToken"
end

defmodule ToolnexusSidecar.V1.AccountService.Service do
  @moduledoc false

  use GRPC.Service,
    name: "toolnexus_sidecar.v1.AccountService",
    protoc_gen_elixir_version: "0.17.0"

  rpc :PutAccount, ToolnexusSidecar.V1.PutAccountRequest, ToolnexusSidecar.V1.PutAccountResponse

  rpc :GetAccount, ToolnexusSidecar.V1.GetAccountRequest, ToolnexusSidecar.V1.GetAccountResponse

  rpc :ListAccounts,
      ToolnexusSidecar.V1.ListAccountsRequest,
      ToolnexusSidecar.V1.ListAccountsResponse

  rpc :DeleteAccount,
      ToolnexusSidecar.V1.DeleteAccountRequest,
      ToolnexusSidecar.V1.DeleteAccountResponse

  rpc :ListSpend, ToolnexusSidecar.V1.ListSpendRequest, ToolnexusSidecar.V1.ListSpendResponse
end

defmodule ToolnexusSidecar.V1.AccountService.Stub do
  @moduledoc false

  use GRPC.Stub, service: ToolnexusSidecar.V1.AccountService.Service
end
