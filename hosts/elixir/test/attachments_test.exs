defmodule AttachmentsTest do
  use SidecarCase, async: true

  @mib 1024 * 1024
  @png Base.decode64!(
         "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
       )
  @photo [media_type: "image/png", name: "box.png", data: @png]
  @unknown [digest: String.duplicate("0", 64)]

  setup_all do: %{daemon: daemon()}
  setup %{daemon: daemon}, do: %{client: client(daemon), session: unique()}

  defp digest(data), do: Base.encode16(:crypto.hash(:sha256, data), case: :lower)

  defp pdf(bytes),
    do: [media_type: "application/pdf", data: "%PDF-" <> :crypto.strong_rand_bytes(bytes - 5)]

  defp tool_result(daemon, session, attachments) do
    # A call that is left open outlasts the test.
    tool = pay([timeout_ms: 600_000], fn _ -> {:ok, "paid", attachments: attachments} end)
    client = client(daemon, tools: [tool])
    assert {:ok, %{tool_calls: [call]}} = run(client, "pay", agent: payer(), session_id: session)
    stop_supervised!(client)
    call.result
  end

  test "the model sees a prompt's attachment" do
    client = client(remote_daemon())

    assert {body, {:ok, %{status: "done"}}} =
             exchange(fn -> run(client, "look", model: "remote", attachments: [@photo]) end)

    assert Jason.encode!(body) =~ "data:image/png;base64,#{Base.encode64(@png)}"
  end

  test "an event names an attachment, to fetch or to send again", context do
    %{client: client, session: session} = context
    {:ok, result} = run(client, "look", session_id: session, attachments: [@photo])

    assert [%{name: "box.png", data: ""} = stored] =
             await_event(client, session, :task_started).input.attachments

    assert Runtime.get_attachment(client, session, stored.digest) == {:ok, @png}

    handle = {session, result.handle_id}
    {:ok, _} = run(client, "again", session_id: session, attachments: [stored])
    {:ok, _} = Runtime.wake(client, handle, "more", attachments: [[digest: stored.digest]])
    assert {:ok, %{status: "done"}} = Runtime.wait(client, handle)

    assert for({:input, input} <- transcript(client, handle), do: hd(input.attachments).digest) ==
             List.duplicate(digest(@png), 3)
  end

  test "a bad attachment is a typed error", %{client: client, session: session} do
    assert {:error, %Error{code: :invalid_request, field: "attachments" <> _}} =
             run(client, "look", attachments: [[media_type: "video/mp4", data: "x"]])

    assert {:error, %Error{code: :not_found}} = run(client, "look", attachments: [@unknown])

    {:ok, _} = run(client, "hi", session_id: session)

    assert {:error, %Error{code: :not_found}} =
             Runtime.get_attachment(client, session, @unknown[:digest])
  end

  test "a misspelled or unlisted attachment raises", %{client: client} do
    for attachments <- [[[mediatype: "image/png"]], @photo, [@png]] do
      assert_raise ArgumentError, ~r/V1.Attachment/, fn ->
        run(client, "look", attachments: attachments)
      end
    end
  end

  test "the largest message goes through, and comes back whole", context do
    %{client: client, session: session} = context
    files = [pdf(20 * @mib), pdf(12 * @mib)]
    assert {:ok, _} = run(client, "read", session_id: session, attachments: files)

    for file <- files do
      assert {:ok, data} = Runtime.get_attachment(client, session, digest(file[:data]))
      assert digest(data) == digest(file[:data])
    end
  end

  test "a message past either limit is refused, and the client goes on", %{client: client} do
    for bytes <- [20 * @mib + 1, 65 * @mib] do
      assert {:error, %Error{code: :invalid_request}} =
               run(client, "read", attachments: [pdf(bytes)])
    end

    assert {:ok, %{status: "done"}} = run(client, "hi")
  end

  test "a download that is cut halfway has no piece twice", context do
    %{client: client, daemon: daemon, session: session} = context
    file = pdf(5 * @mib)
    {:ok, _} = run(client, "read", session_id: session, attachments: [file])

    relay = Relay.start(daemon)
    Relay.cut_after(relay, 3 * @mib)
    assert {:ok, data} = Runtime.get_attachment(client(relay), session, digest(file[:data]))
    assert_received :cut
    assert digest(data) == digest(file[:data])
  end

  test "a tool's output has attachments", %{client: client, daemon: daemon, session: session} do
    receipt = pdf(20 * @mib)

    assert %{outcome: {:output, "paid"}, attachments: [photo, stored]} =
             tool_result(daemon, session, [@photo, receipt])

    assert stored.digest == digest(receipt[:data])
    assert Runtime.get_attachment(client, session, photo.digest) == {:ok, @png}
  end

  test "a result whose attachments are refused ends its call", %{daemon: daemon} do
    for bad <- [@unknown, [media_type: "video/mp4", data: "x"], pdf(20 * @mib + 1)] do
      assert {:error, "the tool ran, but its result was refused: " <> _} =
               tool_result(daemon, unique(), [bad]).outcome
    end

    assert tool_result(daemon, unique(), [[data: :not_bytes]]).outcome ==
             {:error, "the tool failed with an internal error"}
  end
end
