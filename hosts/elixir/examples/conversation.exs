alias ToolnexusSidecar.Runtime

{:ok, _} = ToolnexusSidecar.start_link(name: Desk.Sidecar)
{:ok, session} = Runtime.create_session(Desk.Sidecar, labels: [customer: "c7"])

log = [media_type: "text/plain", name: "printer.log", data: "paper jam in tray 2"]

{:ok, first} =
  ToolnexusSidecar.run(Desk.Sidecar, "What is wrong?", session_id: session, attachments: [log])

# Edit that message: branch from before its task, and go on in the branch.
{:ok, branch} =
  ToolnexusSidecar.run(Desk.Sidecar, "How do I fix it?",
    session_id: session,
    attachments: [log],
    history: [fork: [handle_id: first.handle_id, before_task: first.task]]
  )

{:ok, _} =
  ToolnexusSidecar.run(Desk.Sidecar, "Thanks", session_id: session, handle_id: branch.handle_id)

IO.puts("#{branch.handle_id} is a branch of #{first.handle_id}")

call = [id: "c1", name: "track", arguments_json: ~s({"order": "A-1"})]

entries = [
  input: [prompt: "Where is order A-1?"],
  reply: [tool_calls: [call]],
  tool: [call: call, result: {:ok, "in Leeds"}],
  reply: [text: "It is in Leeds."]
]

{:ok, imported} = ToolnexusSidecar.run(Desk.Sidecar, "Since when?", history: [entries: entries])

handle = {imported.session_id, imported.handle_id}
{:ok, request} = Runtime.get_model_request(Desk.Sidecar, handle, imported.task)
IO.puts("the model was sent #{request}")

:ok =
  Runtime.put_schedule(Desk.Sidecar, {session, branch.handle_id},
    name: "follow-up",
    prompt: "Ask whether the printer works now",
    time: DateTime.add(DateTime.utc_now(), 24, :hour)
  )

{:ok, _} = Runtime.update_session(Desk.Sidecar, session, set_labels: [title: "Paper jam"])

for found <- Runtime.stream_sessions(Desk.Sidecar, labels: [customer: "c7"]) do
  IO.puts("#{found.labels["title"]}: #{found.usage.total_tokens} tokens")
end
