defmodule ToolnexusSidecar.Revision do
  @moduledoc false
  # Which revision of the contract a request needs. A sidecar ignores a field that it does not
  # know, so a request must not go to one that reports a lower revision.

  alias ToolnexusSidecar.V1

  # Each field that requests gained after the first release, and the revision that added it.
  # A line covers its field wherever its message is nested.
  @added %{
    {V1.Agent, :settings} => 1,
    {V1.RunRequest, :model} => 1,
    {V1.RunRequest, :settings} => 1
  }

  @typedoc ~s(A field's path, such as `"definition.settings"`, and the revision that added it.)
  @type need :: {String.t(), pos_integer()}

  @doc "The newest field that a request sets, or `nil` where every sidecar knows them all."
  @spec needed(struct()) :: need() | nil
  # A streamed run's fields have the same names as a unary one's.
  def needed(%{__struct__: V1.StreamRunRequest, run: %_{} = run} = request),
    do: newest(needs(run, []) ++ needs(%{request | run: nil}, []))

  def needed(request), do: newest(needs(request, []))

  defp newest(needs), do: Enum.max_by(needs, &elem(&1, 1), fn -> nil end)

  defp needs(%module{} = message, path) do
    Enum.flat_map(set_fields(message), fn {field, value} ->
      path = path ++ [field]

      case @added[{module, field}] do
        nil -> needs(value, path)
        revision -> [{Enum.join(path, "."), revision} | needs(value, path)]
      end
    end)
  end

  defp needs(list, path) when is_list(list), do: Enum.flat_map(list, &needs(&1, path))
  defp needs(map, path) when is_map(map), do: needs(Map.values(map), path)
  defp needs(_scalar, _path), do: []

  # An optional field's default is nil, so its zero counts as set. A oneof gives its member.
  defp set_fields(%module{} = message) do
    defaults = struct(module)

    for {field, value} <- Enum.sort(Map.from_struct(message)),
        value != Map.fetch!(defaults, field) and not empty?(value) do
      case value do
        {member, chosen} -> {member, chosen}
        _ -> {field, value}
      end
    end
  end

  defp empty?(%_{} = message), do: set_fields(message) == []
  defp empty?(_value), do: false
end
