# The stubs need Hex, so this defines a plain struct for each message of proto/, with the fields
# and the defaults that the stubs give it.
Code.require_file("../scripts/proto.exs", __DIR__)

default = fn
  "repeated " <> _ -> []
  "map<" <> _ -> %{}
  "bool" -> false
  text when text in ~w(string bytes) -> ""
  number when number in ~w(int32 int64 uint32 uint64 double) -> 0
  _optional_or_named -> nil
end

for {"message", name, body} <- Proto.declarations() do
  oneofs =
    for [_, oneof] <- Regex.scan(~r/^  oneof (\w+)/m, body), do: {String.to_atom(oneof), nil}

  fields =
    for [_, type, field] <- Regex.scan(~r/^  (\w[^;{]*) (\w+) = \d+/m, body),
        do: {String.to_atom(field), default.(type)}

  defmodule Module.concat(ToolnexusSidecar.V1, name) do
    defstruct oneofs ++ fields
  end
end
