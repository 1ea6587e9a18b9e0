defmodule ToolnexusSidecar.Supervisor do
  @moduledoc false

  use Supervisor

  alias ToolnexusSidecar.{Interrupter, Outcomes, Settings, Tools}
  alias ToolnexusSidecar.Transport.Connection

  @spec start_link(Settings.t()) :: Supervisor.on_start()
  def start_link(settings), do: Supervisor.start_link(__MODULE__, settings, name: settings.name)

  @impl true
  def init(%Settings{name: client} = settings) do
    Settings.publish(settings)
    Tools.Registration.init(settings)

    # Children stop last to first, so the tools drain while the connection is still there.
    always = [{Connection, client}, {Task.Supervisor, name: Interrupter.supervisor(client)}]
    Supervisor.init(always ++ tools(settings) ++ outcomes(settings), strategy: :one_for_one)
  end

  defp tools(%Settings{tools: tools}) when tools == %{}, do: []

  defp tools(%Settings{name: client, drain_ms: drain_ms}),
    do: [Supervisor.child_spec({Tools.Server, client}, shutdown: drain_ms + 1000)]

  defp outcomes(%Settings{lookups: []}), do: []
  defp outcomes(%Settings{name: client}), do: [{Outcomes.Server, client}]
end
