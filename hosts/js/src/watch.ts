// Streams that resume by themselves, for as long as the sidecar is away.
import type { Connection } from "./connection.js";
import { Cursor } from "./cursor.js";
import { hasCode, SidecarError } from "./errors.js";
import * as v1 from "./gen/v1.js";
import { type Event, type Handle, handleFromWire } from "./messages.js";

export interface HandleChanges {
  handles: Handle[];
  /** The last view of handles that left the filter or were deleted. */
  removed: Handle[];
  /** True on the message that completes a listing: the first, and one after each reconnection. */
  synced: boolean;
}

export async function* watch(
  connection: Connection,
  from: v1.WatchRequest,
  signal?: AbortSignal,
): AsyncGenerator<Event> {
  const cursor = new Cursor(from.afterSequence, from);
  const endure = resuming(connection, signal);
  let accepted = false;
  let { sessionUid } = from;
  for (;;) {
    try {
      const request = { ...from, afterSequence: cursor.sequence, sessionUid };
      for await (const response of connection.stream(v1.WatchServiceService.watch, request, signal)) {
        accepted = true;
        sessionUid ||= response.sessionUid;
        for (const event of response.events) {
          signal?.throwIfAborted();
          yield* cursor.advance(event);
        }
      }
      return;
    } catch (error) {
      await endure(error, accepted);
    }
  }
}

export async function* watchHandles(
  connection: Connection,
  filter: v1.HandleFilter,
  signal?: AbortSignal,
): AsyncGenerator<HandleChanges> {
  const endure = resuming(connection, signal);
  let accepted = false;
  const known = new Map<string, Handle>();
  const keyOf = (handle: Handle): string => `${handle.sessionUid} ${handle.id}`;
  for (;;) {
    // What the new listing leaves out went away while nobody was watching.
    const unlisted = new Map(known);
    try {
      for await (const response of connection.stream(v1.WatchServiceService.watchHandles, { filter }, signal)) {
        accepted = true;
        const handles = response.handles.map(handleFromWire);
        const removed = response.removed.map(handleFromWire);
        for (const handle of [...handles, ...removed]) unlisted.delete(keyOf(handle));
        if (response.synced) for (const handle of unlisted.values()) removed.push(handle);
        for (const handle of removed) known.delete(keyOf(handle));
        for (const handle of handles) known.set(keyOf(handle), handle);
        if (response.synced || handles.length || removed.length) yield { handles, removed, synced: response.synced };
      }
      return;
    } catch (error) {
      await endure(error, accepted);
    }
  }
}

/** A watch that was once accepted also outlasts OVERLOADED: it fell behind, or others took its place during a break. */
function resuming(connection: Connection, signal?: AbortSignal): (error: unknown, accepted: boolean) => Promise<void> {
  const endure = connection.outage(signal, Number.POSITIVE_INFINITY);
  return (error, accepted) => {
    const passing = accepted && hasCode(error, v1.ErrorCode.OVERLOADED);
    return endure(passing ? new SidecarError(v1.ErrorCode.UNAVAILABLE, error.message) : error);
  };
}
