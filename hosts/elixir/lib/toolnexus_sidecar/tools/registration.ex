defmodule ToolnexusSidecar.Tools.Registration do
  @moduledoc false
  # Whether the sidecar has this client's tools. Work that starts sooner would find them missing.

  alias ToolnexusSidecar.{Error, Settings}
  alias ToolnexusSidecar.Transport.{Backoff, Call, Connection}

  @spec init(Settings.t()) :: :ok
  def init(%Settings{name: client, tools: tools}) do
    waiting = {:error, Error.unavailable("the tools are not registered yet")}
    Settings.put(client, :registration, if(tools == %{}, do: :ok, else: waiting))
  end

  @spec accepted(atom()) :: :ok
  def accepted(client), do: Settings.put(client, :registration, :ok)

  @spec accepted?(atom()) :: boolean()
  def accepted?(client), do: Settings.fetch!(client, :registration) == :ok

  @doc "An outage counts too, since the sidecar that comes back may have an empty store."
  @spec failed(atom(), Error.t()) :: :ok
  def failed(client, error), do: Settings.put(client, :registration, {:error, error})

  @doc "Waits until there is a connection, and the sidecar has the tools."
  @spec await(atom(), Call.deadline()) :: :ok | {:error, Error.t()}
  def await(client, deadline \\ nil) do
    patience = Settings.fetch!(client, :retry_ms)
    patience = if deadline, do: min(patience, Call.remaining(deadline)), else: patience

    Backoff.retry(patience, [:unavailable], fn ->
      with {:ok, _} <- Connection.channel(client), do: Settings.fetch!(client, :registration)
    end)
  end
end
