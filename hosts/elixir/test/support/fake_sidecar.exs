defmodule FakeSidecar do
  @moduledoc """
  Just enough of a sidecar to report a chosen revision and to record what it is sent. Every run
  is done at once. With the revision `:silent`, GetVocabulary gets no answer. It refuses
  DrainTools, as a replica does that does not have the stream.
  """

  import ExUnit.Callbacks

  alias ToolnexusSidecar.V1

  @data 0
  @headers 1
  @settings 4
  @end_stream 1
  @end_headers 4

  @doc "Listens at a daemon's address, in place of the daemon."
  def start(%{address: "unix:" <> path = address}, revision) do
    File.rm(path)
    {:ok, listener} = :gen_tcp.listen(0, [:binary, active: false, ifaddr: {:local, path}])
    record = %{revision: revision, methods: [], body: nil, invocations: []}
    state = start_supervised!({Agent, fn -> record end}, id: :record)
    start_supervised!({Task, fn -> accept(listener, state) end}, id: :server)
    %{address: address, path: path, listener: listener, state: state}
  end

  def stop(fake) do
    stop_supervised!(:server)
    stop_supervised!(:record)
    :gen_tcp.close(fake.listener)
    File.rm!(fake.path)
  end

  @doc "Keeps the connection, as a proxy does when the sidecar behind it is replaced."
  def set_revision(fake, revision), do: Agent.update(fake.state, &%{&1 | revision: revision})

  @doc "Makes every ServeTools stream bring `invocation/0`."
  def invoke_on_connect(fake), do: Agent.update(fake.state, &%{&1 | invocations: [invocation()]})

  def invocation do
    call = %V1.ToolCall{name: "pay", arguments_json: ~s({"cents": 5})}
    %V1.Invocation{id: "i1", session_id: "s", call: call}
  end

  @doc "The RPCs that have arrived, in order."
  def methods(fake), do: Agent.get(fake.state, & &1.methods)

  @doc "The last request that was not empty, where it fitted one frame."
  def last_body(fake), do: Agent.get(fake.state, & &1.body)

  defp accept(listener, state) do
    with {:ok, socket} <- :gen_tcp.accept(listener) do
      with {:ok, "PRI" <> _} <- :gen_tcp.recv(socket, 24) do
        :gen_tcp.send(socket, frame(@settings, 0, 0, ""))
        serve(socket, state, :cow_hpack.init())
      end

      accept(listener, state)
    end
  end

  defp serve(socket, state, hpack) do
    with {:ok, <<size::24, type, _flags, stream::32>>} <- :gen_tcp.recv(socket, 9),
         {:ok, payload} <- if(size > 0, do: :gen_tcp.recv(socket, size), else: {:ok, ""}) do
      if type == @headers do
        {headers, hpack} = :cow_hpack.decode(payload, hpack)
        method = Path.basename(Map.new(headers)[":path"])
        Agent.update(state, &%{&1 | methods: &1.methods ++ [method]})
        answer(socket, stream, method, Agent.get(state, & &1))
        serve(socket, state, hpack)
      else
        with {@data, <<0, size::32, body::binary-size(size)>>} when size > 0 <- {type, payload},
             do: Agent.update(state, &%{&1 | body: body})

        serve(socket, state, hpack)
      end
    end
  end

  # The stream stays open.
  defp answer(socket, stream, "ServeTools", record) do
    ready = %V1.ToolsReady{stream_id: if(record.revision == 0, do: "", else: "elsewhere")}
    kinds = [ready: ready] ++ Enum.map(record.invocations, &{:invoke, &1})
    messages = for kind <- kinds, do: message(stream, %V1.ServeToolsResponse{kind: kind})
    :gen_tcp.send(socket, [head(stream) | messages])
  end

  defp answer(socket, stream, "DrainTools", _record),
    do: :gen_tcp.send(socket, [head(stream), trailer(stream, GRPC.Status.not_found())])

  defp answer(socket, stream, method, record),
    do: reply(socket, stream, response(method, record.revision))

  defp response("GetVocabulary", :silent), do: nil
  defp response("GetVocabulary", number), do: %V1.GetVocabularyResponse{contract_revision: number}
  defp response("PutAgent", _), do: %V1.PutAgentResponse{}
  defp response("CompleteToolCall", _), do: %V1.CompleteToolCallResponse{accepted: true}
  defp response("Interrupt", _), do: %V1.InterruptResponse{}
  defp response("Run", _), do: %V1.RunResponse{result: done()}
  defp response("StreamRun", _), do: %V1.StreamRunResponse{result: done()}

  defp done, do: %V1.RunResult{status: :RUN_STATUS_DONE}

  defp reply(_socket, _stream, nil), do: :ok

  defp reply(socket, stream, response),
    do: :gen_tcp.send(socket, [head(stream), message(stream, response), trailer(stream, 0)])

  defp head(stream), do: frame(@headers, @end_headers, stream, header(":status", "200"))

  defp message(stream, response) do
    body = Protobuf.encode(response)
    frame(@data, 0, stream, <<0, byte_size(body)::32, body::binary>>)
  end

  defp trailer(stream, status),
    do: frame(@headers, @end_headers + @end_stream, stream, header("grpc-status", "#{status}"))

  defp header(name, value), do: <<0, byte_size(name), name::binary, byte_size(value)>> <> value

  defp frame(type, flags, stream, payload),
    do: <<byte_size(payload)::24, type, flags, stream::32, payload::binary>>
end
