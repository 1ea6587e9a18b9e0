defmodule ToolnexusSidecar.Error do
  @moduledoc """
  A failed call.

  `code` is the contract's ErrorCode in lower case, such as `:not_found` or `:run_timeout`.
  A sidecar that cannot be reached is `:unavailable`, and an unknown code is `:internal`.
  A request that the sidecar is too old to know, or with such a `field`, is an `:invalid_request`.
  The other fields are `nil` where they do not apply. Repeating a call with its
  `idempotency_key` never does its work twice.
  """

  alias ToolnexusSidecar.{Limit, Revision, V1}

  defmodule Info do
    @moduledoc false
    # google.rpc.ErrorInfo under a name of our own, which cannot clash with a host's copy.
    use Protobuf, syntax: :proto3

    defmodule Entry do
      @moduledoc false
      use Protobuf, map: true, syntax: :proto3
      field :key, 1, type: :string
      field :value, 2, type: :string
    end

    field :reason, 1, type: :string
    field :domain, 2, type: :string
    field :metadata, 3, repeated: true, type: Entry, map: true
  end

  defexception ~w(code message session_id handle_id task limit field idempotency_key)a

  @type t :: %__MODULE__{
          code: atom(),
          message: String.t(),
          session_id: String.t() | nil,
          handle_id: String.t() | nil,
          task: pos_integer() | nil,
          limit: Limit.t() | nil,
          field: String.t() | nil,
          idempotency_key: String.t() | nil
        }

  @codes for {name, number} <- V1.ErrorCode.mapping(),
             number > 0,
             "ERROR_CODE_" <> reason = to_string(name),
             into: %{},
             do: {reason, reason |> String.downcase() |> String.to_atom()}

  @doc "Translates the error of a raw stub."
  @spec from_rpc(GRPC.RPCError.t()) :: t()
  def from_rpc(%GRPC.RPCError{} = error) do
    case info(error.details || []) do
      nil ->
        %__MODULE__{code: bare_code(error), message: error.message || "status #{error.status}"}

      %Info{reason: reason, metadata: metadata} ->
        %__MODULE__{
          code: Map.get(@codes, reason, :internal),
          message: error.message,
          session_id: metadata["session_id"],
          handle_id: metadata["handle_id"],
          task: metadata["task"] && String.to_integer(metadata["task"]),
          limit: Limit.canonical(metadata["limit"]),
          field: metadata["field"]
        }
    end
  end

  @doc false
  @spec unavailable(String.t()) :: t()
  def unavailable(message), do: %__MODULE__{code: :unavailable, message: message}

  @doc false
  @spec too_old(Revision.feature(), pos_integer(), non_neg_integer()) :: t()
  def too_old(feature, needed, found) do
    {subject, field, alternative} =
      case feature do
        {:rpc, name} -> {name, nil, ""}
        {:value, field, value} -> {value, field, ", or give #{field} another value"}
        field -> {field, field, ", or leave the field unset"}
      end

    message =
      "#{subject} needs contract revision #{needed}, and the sidecar has revision #{found}: " <>
        "upgrade the sidecar#{alternative}"

    %__MODULE__{code: :invalid_request, message: message, field: field}
  end

  defp info(details) do
    details
    |> Enum.filter(&String.ends_with?(&1.type_url, "/google.rpc.ErrorInfo"))
    |> Enum.map(&Info.decode(&1.value))
    |> Enum.find(&(&1.domain == "toolnexus-sidecar"))
  end

  # Without an ErrorInfo the failure is the transport's. The gun adapter reports a lost
  # connection as INTERNAL, and only its message tells it from a fault.
  defp bare_code(%{message: ":stream_error" <> _}), do: :unavailable
  defp bare_code(%{message: ":connection_error" <> _}), do: :unavailable

  defp bare_code(%{message: "status got is " <> <<gateway::binary-3, _::binary>>})
       when gateway in ~w(502 503 504),
       do: :unavailable

  defp bare_code(%{status: status}) do
    cond do
      status in [GRPC.Status.unavailable(), GRPC.Status.cancelled()] -> :unavailable
      status == GRPC.Status.unauthenticated() -> :unauthenticated
      status == GRPC.Status.permission_denied() -> :forbidden
      # A message past the sidecar's receive limit.
      status == GRPC.Status.resource_exhausted() -> :invalid_request
      true -> :internal
    end
  end
end
