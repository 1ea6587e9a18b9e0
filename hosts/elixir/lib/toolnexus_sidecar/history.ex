defmodule ToolnexusSidecar.History do
  @moduledoc false
  # Builds the entries of an imported transcript. A call's result has the form that a tool returns.

  alias ToolnexusSidecar.{Message, Tool, V1}

  @bodies %{input: V1.Input, reply: V1.Reply, summary: V1.Summary}

  @spec entry!(V1.Entry.t() | {atom(), keyword()}) :: V1.Entry.t()
  def entry!(%V1.Entry{} = entry), do: entry

  def entry!({:tool, fields}) when is_list(fields) do
    fields = Keyword.replace_lazy(fields, :result, &Tool.result!/1)
    %V1.Entry{kind: {:tool, Message.new!(V1.ToolRecord, fields)}}
  end

  def entry!({kind, fields}) when is_map_key(@bodies, kind),
    do: %V1.Entry{kind: {kind, Message.new!(@bodies[kind], fields)}}

  def entry!(other) do
    raise ArgumentError,
          "an entry is the fields of an :input, :reply, :tool or :summary: #{inspect(other)}"
  end
end
