defmodule ToolnexusSidecar.Watch do
  @moduledoc false
  # The two watches as lazy streams. One that has been answered resumes after any outage.

  alias ToolnexusSidecar.{Seen, V1}
  alias ToolnexusSidecar.Transport.Call

  @spec events(atom(), V1.WatchRequest.t()) :: Enumerable.t()
  def events(client, request) do
    follow(
      client,
      {%Seen{sequence: request.after_sequence}, request.session_uid},
      fn {seen, uid} -> %{request | after_sequence: seen.sequence, session_uid: uid} end,
      fn response, _first?, {seen, uid} ->
        {events, seen} = Seen.fresh(seen, response.events)
        {events, {seen, if(uid == "", do: response.session_uid, else: uid)}}
      end
    )
  end

  @spec handles(atom(), V1.HandleFilter.t()) :: Enumerable.t()
  def handles(client, filter) do
    request = %V1.WatchHandlesRequest{filter: filter}
    follow(client, {%{}, %{}}, fn _ -> request end, &changes/3)
  end

  # `known` is what the reader has. Each attempt lists afresh, and what is still `unlisted` at
  # the end of that went away during the outage.
  defp changes(response, first?, {known, unlisted}) do
    listed = Map.new(response.handles, &{key(&1), &1})
    removed = Enum.map(response.removed, &key/1)
    unlisted = Map.drop(if(first?, do: known, else: unlisted), Map.keys(listed) ++ removed)
    {gone, unlisted} = if response.synced, do: {unlisted, %{}}, else: {%{}, unlisted}

    items =
      for(handle <- response.removed ++ Map.values(gone), do: {:removed, handle}) ++
        for(handle <- response.handles, known[key(handle)] != handle, do: {:handle, handle}) ++
        if(response.synced, do: [:synced], else: [])

    {items, {known |> Map.drop(removed ++ Map.keys(gone)) |> Map.merge(listed), unlisted}}
  end

  defp key(handle), do: {handle.session_id, handle.id}

  defp follow(client, state, request, read) do
    Stream.resource(
      fn -> {Call.new(client), state} end,
      fn {call, state} ->
        case Call.next(call, fn -> request.(state) end) do
          {:ok, response, next} ->
            {items, state} = read.(response, Call.new_attempt?(call, next), state)
            {items, {Call.persist(next), state}}

          :done ->
            {:halt, {call, state}}

          {:error, error} ->
            raise error
        end
      end,
      fn {call, _} -> Call.cancel(call) end
    )
  end
end
