// Finds the open Requests of kind "outcome" that a server's tools can look up, among the suspended handles.
import { backOff, sharedController } from "./abort.js";
import type { Connection } from "./connection.js";
import type { ReportError } from "./errors.js";
import * as v1 from "./gen/v1.js";
import type { Handle } from "./messages.js";
import { OutcomeLookups, type Question } from "./outcome-lookups.js";
import { openCallOf } from "./outcome-request.js";
import type { Tool } from "./tool.js";
import { type HandleChanges, watchHandles } from "./watch.js";

const SUSPENDED = v1.HandleFilter.create({ states: [v1.HandleState.SUSPENDED] });

/** A Request that is being looked up. A parent lists its children's Requests too, so several handles can list it. */
interface Listed {
  handleIds: Set<string>;
  unlisted: AbortController;
}

export class OutcomeWatch {
  readonly #connection: Connection;
  readonly #tools: ReadonlyMap<string, Tool>;
  readonly #report: ReportError;
  readonly #lookups: OutcomeLookups;
  readonly #stopping = sharedController();
  /** By the session's uid, and then by the Request's id. */
  readonly #listed = new Map<string, Map<string, Listed>>();

  constructor(connection: Connection, tools: ReadonlyMap<string, Tool>, report: ReportError) {
    this.#connection = connection;
    this.#tools = tools;
    this.#report = report;
    this.#lookups = new OutcomeLookups(connection, report);
  }

  /** Opens no stream where no tool has a lookup. */
  start(): void {
    if ([...this.#tools.values()].some((tool) => tool.lookUpOutcome)) void this.#keepWatching();
  }

  stop(): void {
    this.#stopping.abort();
    this.#forgetAll();
  }

  /** `watchHandles` outlasts outages by itself. This also outlasts refusals, such as that of a sidecar at capacity. */
  async #keepWatching(): Promise<void> {
    const { signal } = this.#stopping;
    for (let failures = 0; !signal.aborted; failures++) {
      try {
        for await (const changes of watchHandles(this.#connection, SUSPENDED, signal)) {
          signal.throwIfAborted();
          failures = 0;
          this.#apply(changes);
        }
      } catch (error) {
        if (!signal.aborted) this.#report(error);
      }
      this.#forgetAll();
      await backOff(failures, signal).catch(() => {});
    }
  }

  #apply({ handles, removed }: HandleChanges): void {
    for (const handle of handles) this.#update(handle, handle.openRequests);
    for (const handle of removed) this.#update(handle, []);
  }

  /** Records that `requests` are all that the handle lists now. */
  #update(handle: Handle, requests: v1.Request[]): void {
    const ofSession = this.#listed.get(handle.sessionUid) ?? new Map<string, Listed>();
    for (const { handleIds } of ofSession.values()) handleIds.delete(handle.id);
    for (const request of requests) {
      const listed = ofSession.get(request.id) ?? this.#startLookingUp(handle, request);
      if (!listed) continue;
      listed.handleIds.add(handle.id);
      ofSession.set(request.id, listed);
    }
    for (const [requestId, { handleIds, unlisted }] of ofSession) {
      if (handleIds.size > 0) continue;
      unlisted.abort();
      ofSession.delete(requestId);
    }
    if (ofSession.size > 0) this.#listed.set(handle.sessionUid, ofSession);
    else this.#listed.delete(handle.sessionUid);
  }

  /** Undefined where the Request is not about the outcome of a tool that has a lookup here. */
  #startLookingUp({ sessionId }: Handle, request: v1.Request): Listed | undefined {
    const call = openCallOf(request);
    const lookUp = call && this.#tools.get(call.toolName)?.lookUpOutcome;
    if (!lookUp) return undefined;
    const listed = { handleIds: new Set<string>(), unlisted: new AbortController() };
    const question: Question = { ...call, sessionId, request, handleIds: listed.handleIds, lookUp };
    void this.#lookups.settle(question, listed.unlisted.signal);
    return listed;
  }

  #forgetAll(): void {
    for (const ofSession of this.#listed.values()) {
      for (const { unlisted } of ofSession.values()) unlisted.abort();
    }
    this.#listed.clear();
  }
}
