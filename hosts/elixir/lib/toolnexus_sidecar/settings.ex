defmodule ToolnexusSidecar.Settings do
  @moduledoc false
  # A client's options, checked once and kept in an ETS table that has the client's name.

  alias ToolnexusSidecar.Tool

  @derive {Inspect, only: [:name, :address]}
  defstruct ~w(name address host port headers tls tools lookups max_concurrent retry_ms drain_ms)a

  @type t :: %__MODULE__{}

  @spec new!(keyword()) :: t()
  def new!(options) do
    defaults = [
      name: ToolnexusSidecar,
      address: env("TOOLNEXUS_ADDRESS") || "127.0.0.1:7411",
      token: env("TOOLNEXUS_TOKEN"),
      tls: false,
      tools: [],
      max_concurrent: 0,
      retry_ms: 30_000,
      drain_ms: 20_000
    ]

    # Keyword.validate!/2 would quote the token in its error.
    options =
      case Keyword.validate(options, defaults) do
        {:ok, options} -> Map.new(options)
        {:error, keys} -> raise ArgumentError, "unknown or repeated options #{inspect(keys)}"
      end

    {host, port} = endpoint!(options.address)
    tools = tools!(options.tools)

    %__MODULE__{
      name: options.name,
      address: options.address,
      host: host,
      port: port,
      headers: headers!(options.token),
      tls: tls!(options.tls),
      tools: tools,
      # The names of the tools that have a lookup.
      lookups: for({name, tool} <- tools, tool.lookup != nil, do: name),
      max_concurrent: count!(options, :max_concurrent),
      retry_ms:
        if(options.retry_ms == :infinity, do: :infinity, else: count!(options, :retry_ms)),
      drain_ms: count!(options, :drain_ms)
    }
  end

  @doc """
  The table lives as long as the calling process. Each setting has a row, since a read copies it,
  and the tools' closures and the TLS authorities can be large.
  """
  @spec publish(t()) :: :ok
  def publish(%__MODULE__{name: name} = settings) do
    :ets.new(name, [:named_table, :public, read_concurrency: true])
    :ets.insert(name, Map.to_list(Map.from_struct(settings)))
    :ok
  end

  @spec put(atom(), atom(), term()) :: :ok
  def put(client, key, value) do
    :ets.insert(client, {key, value})
    :ok
  end

  @spec fetch!(atom(), atom()) :: term()
  def fetch!(client, key) do
    :ets.lookup_element(client, key, 2)
  rescue
    ArgumentError ->
      reraise ArgumentError,
              "no ToolnexusSidecar named #{inspect(client)} is running",
              __STACKTRACE__
  end

  defp env(name), do: with("" <- System.get_env(name), do: nil)

  defp endpoint!("unix://" <> path) when path != "", do: {{:local, path}, 0}
  defp endpoint!("unix:" <> path) when path != "", do: {{:local, path}, 0}

  defp endpoint!(address) do
    with true <- is_binary(address),
         [_, host, digits] <- Regex.run(~r/\A(\[[\da-f:.]+\]|[\w.-]+):(\d+)\z/i, address),
         port when port in 1..65_535 <- String.to_integer(digits) do
      {host |> String.trim_leading("[") |> String.trim_trailing("]"), port}
    else
      _ -> raise ArgumentError, "the address #{inspect(address)} is not host:port or unix:/path"
    end
  end

  defp headers!(token) when token in [nil, ""], do: []

  defp headers!(token) do
    if is_binary(token) and token =~ ~r/\A[ -~]+\z/,
      do: [{"authorization", "Bearer " <> token}],
      else: raise(ArgumentError, "the token must be printable ASCII, without a line break")
  end

  defp tls!(off) when off in [nil, false], do: nil
  defp tls!(true), do: tls!([])

  defp tls!(options) when is_list(options) do
    options = Keyword.put_new(options, :verify, :verify_peer)

    if options[:cacertfile],
      do: options,
      else: Keyword.put_new_lazy(options, :cacerts, &:public_key.cacerts_get/0)
  end

  defp tls!(_), do: raise(ArgumentError, ":tls must be a boolean or a list of :ssl options")

  defp tools!(tools) do
    Enum.reduce(tools, %{}, fn
      %Tool{name: name}, named when is_map_key(named, name) ->
        raise ArgumentError, "two tools are named #{inspect(name)}"

      %Tool{name: name} = tool, named ->
        Map.put(named, name, tool)

      other, _ ->
        raise ArgumentError, "#{inspect(other)} in :tools is not from ToolnexusSidecar.tool/3"
    end)
  end

  defp count!(options, key) do
    case options[key] do
      count when is_integer(count) and count >= 0 -> count
      other -> raise ArgumentError, "#{inspect(key)} must be an integer from 0: #{inspect(other)}"
    end
  end
end
