defmodule Provider do
  @moduledoc """
  A model's endpoint in the OpenAI style, on loopback. It tells the test `{:asked, pid, body}`,
  and answers with the `{status, json}` that `pid` is then sent. For a streamed reply, send it
  each `{:delta, delta}` and then `{:finish, reason}`.
  """

  @doc "Returns its base URL."
  def start do
    options = [:binary, active: false, packet: :http_bin, ip: {127, 0, 0, 1}]
    {:ok, listener} = :gen_tcp.listen(0, options)
    {:ok, port} = :inet.port(listener)
    test = self()
    ExUnit.Callbacks.start_supervised!({Task, fn -> accept(listener, test) end})
    "http://127.0.0.1:#{port}/v1"
  end

  def reply(message, usage \\ %{}),
    do: {200, %{choices: [%{message: message, finish_reason: "stop"}], usage: usage}}

  @doc "A reply that calls the tool `pay`."
  def pay do
    function = %{name: "pay", arguments: ~s({"cents": 5})}
    reply(%{tool_calls: [%{id: "c1", type: "function", function: function}]})
  end

  defp accept(listener, test) do
    with {:ok, socket} <- :gen_tcp.accept(listener) do
      send(test, {:asked, self(), Jason.decode!(read_body(socket, 0))})
      answer(socket, next())
      :gen_tcp.close(socket)
      accept(listener, test)
    end
  end

  defp next, do: receive(do: (message -> message))

  defp answer(socket, {status, json}) when is_integer(status) do
    body = Jason.encode!(json)

    :gen_tcp.send(socket, [
      "HTTP/1.1 #{status} \r\ncontent-type: application/json\r\nx-request-id: req-7\r\n",
      "connection: close\r\ncontent-length: #{byte_size(body)}\r\n\r\n",
      body
    ])
  end

  defp answer(socket, first) do
    head = "HTTP/1.1 200 \r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n"
    :gen_tcp.send(socket, head)
    stream(socket, first)
  end

  defp stream(socket, {:delta, delta}) do
    :gen_tcp.send(socket, chunk(%{delta: delta}))
    stream(socket, next())
  end

  defp stream(socket, {:finish, reason}),
    do: :gen_tcp.send(socket, [chunk(%{delta: %{}, finish_reason: reason}), "data: [DONE]\n\n"])

  defp chunk(choice), do: "data: #{Jason.encode!(%{choices: [Map.put(choice, :index, 0)]})}\n\n"

  defp read_body(socket, size) do
    case :gen_tcp.recv(socket, 0) do
      {:ok, {:http_header, _, :"Content-Length", _, digits}} ->
        read_body(socket, String.to_integer(digits))

      {:ok, :http_eoh} ->
        :ok = :inet.setopts(socket, packet: :raw)
        {:ok, body} = :gen_tcp.recv(socket, size)
        body

      {:ok, _line} ->
        read_body(socket, size)
    end
  end
end
