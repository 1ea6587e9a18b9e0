defmodule Provider do
  @moduledoc """
  A model's endpoint in the OpenAI style, on loopback. It tells the test `{:asked, pid, body}`,
  and answers with the `{status, json}` that `pid` is then sent.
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

  defp accept(listener, test) do
    with {:ok, socket} <- :gen_tcp.accept(listener) do
      send(test, {:asked, self(), Jason.decode!(read_body(socket, 0))})
      {status, json} = receive(do: (answer -> answer))
      body = Jason.encode!(json)

      :gen_tcp.send(socket, [
        "HTTP/1.1 #{status} \r\ncontent-type: application/json\r\nx-request-id: req-7\r\n",
        "connection: close\r\ncontent-length: #{byte_size(body)}\r\n\r\n",
        body
      ])

      :gen_tcp.close(socket)
      accept(listener, test)
    end
  end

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
