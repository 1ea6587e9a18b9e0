defmodule DraftsTest do
  use SidecarCase, async: true

  setup do
    daemon = remote_daemon(stream: true, retry_base_ms: 1)
    relay = Relay.start(daemon)
    options = [agent: payer(model: "remote"), session_id: unique()]

    %{
      daemon: daemon,
      relay: relay,
      client: client(relay, tools: [instant_pay()]),
      options: options
    }
  end

  defp think(provider, text), do: send(provider, {:delta, %{reasoning_content: text}})
  defp say(provider, text), do: send(provider, {:delta, %{content: text}})

  defp write_call(provider, index, function) do
    id = if function[:name], do: %{id: "c#{index}", type: "function"}, else: %{}
    send(provider, {:delta, %{tool_calls: [Map.merge(id, %{index: index, function: function})]}})
  end

  # Answers the request that follows the calls, with offsets that start again.
  defp conclude do
    assert_receive {:asked, provider, _}
    think(provider, "ok")
    say(provider, "paid")
    send(provider, {:finish, "stop"})
  end

  # The deltas of each model request, joined part by part.
  defp drafts(items) do
    kinds =
      for item <- items, %{kind: kind} <- [with({:event, event} <- item, do: event)], do: kind

    kinds
    |> Enum.chunk_by(&(elem(&1, 0) in [:model_replied, :model_retried]))
    |> Enum.map(fn kinds -> Enum.reduce(kinds, %{}, &join/2) end)
    |> Enum.reject(&(&1 == %{}))
  end

  defp join({:text_delta, delta}, parts), do: append(parts, :text, delta)
  defp join({:reasoning_delta, delta}, parts), do: append(parts, :reasoning, delta)
  defp join({:call_delta, call}, parts), do: append(parts, call.index, call.arguments)
  defp join(_stored, parts), do: parts

  defp append(parts, part, delta), do: Map.update(parts, part, delta.text, &(&1 <> delta.text))

  @concluded %{reasoning: "ok", text: "paid"}

  test "a stream has drafts only where it asks for them", %{client: client, options: options} do
    for {wanted, expected} <- [
          {true, [%{0 => ~s({"cents":5}), reasoning: "hm"}, @concluded]},
          {false, [%{text: "paid"}]}
        ] do
      reader = forward(stream(client, "pay", [include_drafts: wanted] ++ options))
      assert_receive {:asked, provider, _}
      think(provider, "hm")
      write_call(provider, 0, %{name: "pay", arguments: ~s({"cents":5})})
      send(provider, {:finish, "tool_calls"})
      conclude()
      assert drafts(Task.await(reader, :infinity)) == expected
    end
  end

  test "a stream that resumes within a reply repeats and loses nothing", context do
    reader = forward(stream(context.client, "pay", [include_drafts: true] ++ context.options))
    assert_receive {:asked, provider, _}
    think(provider, "één lange ")
    say(provider, "Now")
    write_call(provider, 0, %{name: "pay", arguments: ~s({"cents":1})})
    write_call(provider, 1, %{name: "pay", arguments: ""})
    assert_receive {:item, {:event, %{kind: {:call_delta, %{index: 1, name: "pay"}}}}}

    Relay.cut(context.relay)
    think(provider, "zin")
    write_call(provider, 1, %{arguments: ~s({"cents":2})})
    assert_receive {:item, {:event, %{kind: {:call_delta, %{index: 1} = resumed}}}}
    assert resumed.arguments.text == ~s({"cents":2})
    send(provider, {:finish, "tool_calls"})
    conclude()

    assert drafts(Task.await(reader, :infinity)) == [
             %{
               0 => ~s({"cents":1}),
               1 => ~s({"cents":2}),
               reasoning: "één lange zin",
               text: "Now"
             },
             @concluded
           ]
  end

  test "after kill -9, a watch has the new request's drafts from their start", context do
    %{client: client, options: options} = context
    {:ok, session} = Runtime.create_session(client, session_id: options[:session_id])
    run = Task.async(fn -> run(client, "pay", options) end)
    assert_receive {:asked, provider, _}

    watcher = forward(watch(client, session, include_deltas: true, include_drafts: true))
    think(provider, "a first thought")
    write_call(provider, 0, %{name: "pay", arguments: ~s({"cents":1000)})
    assert_receive {:item, %{kind: {:call_delta, %{arguments: %{text: "{" <> _}}}}}

    Daemon.signal(context.daemon, "KILL")
    send(provider, {:finish, "stop"})
    Daemon.start(context.daemon)

    assert_receive {:asked, provider, _}
    think(provider, "again")
    write_call(provider, 0, %{name: "pay", arguments: ~s({"cents":5})})
    assert_receive {:item, %{kind: {:call_delta, %{arguments: %{text: ~s({"cents":5})}}}}}
    send(provider, {:finish, "tool_calls"})
    conclude()
    assert {:ok, %{status: "done"}} = Task.await(run, :infinity)
    :ok = Runtime.close(client, {session, "root"})

    assert drafts(Task.await(watcher, :infinity)) == [
             %{0 => ~s({"cents":1000), reasoning: "a first thought"},
             %{0 => ~s({"cents":5}), reasoning: "again"},
             @concluded
           ]
  end
end
