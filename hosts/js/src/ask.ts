// Puts a Request to `waitFor`, while watching for it to be closed some other way.
import { onAbort, unlessAborted } from "./abort.js";
import type { Connection } from "./connection.js";
import * as v1 from "./gen/v1.js";
import { answerToWire, required } from "./messages.js";
import { openCallOf } from "./outcome-request.js";
import type { WaitFor } from "./run-types.js";
import { watch } from "./watch.js";

/** Gives the Answer, "left open" where `waitFor` gave none, or "closed" where none is wanted any more. */
export async function ask(
  connection: Connection,
  waitFor: WaitFor,
  sessionId: string,
  request: v1.Request,
  stop: AbortSignal,
): Promise<v1.Answer | "left open" | "closed"> {
  const asking = new AbortController();
  const unsubscribe = onAbort([stop], (reason) => asking.abort(reason));
  const { signal } = asking;
  try {
    signal.throwIfAborted();
    const decided = (async () => {
      const decision = await waitFor(request, { sessionId, signal });
      if (decision === undefined) return "left open";
      const fields = typeof decision === "object" ? decision : { ok: decision };
      return answerToWire({ ...fields, id: request.id });
    })();
    const closed = untilClosed(connection, sessionId, request, signal).then(() => "closed" as const);
    return await unlessAborted(Promise.race([decided, closed]), stop);
  } finally {
    unsubscribe();
    asking.abort();
  }
}

/**
 * Keeps a call's outcome from `waitFor`, whose yes or no to an approval would be taken for whether the call took effect.
 * The run waits for a lookup that is served here. Without one, it returns as pending.
 */
export function exceptOutcomes(waitFor: WaitFor, hasLookup: (toolName: string) => boolean): WaitFor {
  return (request, context) => {
    const call = openCallOf(request);
    if (!call) return waitFor(request, context);
    return hasLookup(call.toolName) ? new Promise<never>(() => {}) : undefined;
  };
}

async function untilClosed(connection: Connection, sessionId: string, request: v1.Request, signal: AbortSignal) {
  const { handleId } = request;
  const endure = connection.outage(signal, Number.POSITIVE_INFINITY);
  let handle: v1.Handle | undefined;
  while (!handle) {
    try {
      const response = await connection.once(v1.WatchServiceService.inspect, { sessionId, handleId }, signal);
      handle = required(response.handle, "handle");
    } catch (error) {
      await endure(error);
    }
  }
  // A run reports the first of its open Requests, so the list's cap cannot hide this one.
  if (!handle.openRequests.some((open) => open.id === request.id)) return;
  const from = {
    sessionId,
    handleId,
    afterSequence: handle.sequence,
    sessionUid: handle.sessionUid,
    includeDeltas: false,
  };
  for await (const event of watch(connection, from, signal)) {
    if (event.requestAnswered?.id === request.id) return;
  }
}
