// Puts a Request of kind "outcome" to its tool's lookup until that knows, and sends the Answer.
import { onAbort, pauseWithJitter, unlessAborted } from "./abort.js";
import type { Connection } from "./connection.js";
import { hasCode, type ReportError } from "./errors.js";
import * as v1 from "./gen/v1.js";
import { dataOf } from "./json.js";
import { required } from "./messages.js";
import type { OpenCall } from "./outcome-request.js";
import { retireInvocation } from "./process-invocations.js";
import { Slots } from "./slots.js";
import { isUnavailable } from "./status.js";
import { outputText, type Tool } from "./tool.js";

const { CLOSED, CONFLICT, INVALID_REQUEST, NOT_FOUND } = v1.ErrorCode;

const LOOKUPS_AT_ONCE = 8;
const LOOKUP_TIMEOUT_MS = 30_000;
const FIRST_PAUSE_MS = 250;
const LONGEST_PAUSE_MS = 30_000;

export interface Question extends OpenCall {
  sessionId: string;
  request: v1.Request;
  /** The handles that list the Request, which the watch keeps up to date. */
  handleIds: ReadonlySet<string>;
  lookUp: NonNullable<Tool["lookUpOutcome"]>;
}

export class OutcomeLookups {
  readonly #connection: Connection;
  readonly #report: ReportError;
  readonly #slots = new Slots(LOOKUPS_AT_ONCE);

  constructor(connection: Connection, report: ReportError) {
    this.#connection = connection;
    this.#report = report;
  }

  /** Returns once an Answer is stored, or `signal` has aborted. It never throws. */
  async settle(question: Question, signal: AbortSignal): Promise<void> {
    for (let attempts = 0; !signal.aborted; attempts++) {
      try {
        await unlessAborted(retireInvocation(question.invocationId), signal);
        const answer = await this.#slots.run(() => this.#askIfOpen(question, signal));
        if (answer) return await this.#send(question.sessionId, answer, signal);
      } catch (error) {
        // These codes say that the Request is closed. The watch learns that too, and then aborts `signal`.
        const expected = signal.aborted || isUnavailable(error) || hasCode(error, CONFLICT, CLOSED, NOT_FOUND);
        if (!expected) this.#report(error);
      }
      await pauseWithJitter(Math.min(FIRST_PAUSE_MS * 2 ** attempts, LONGEST_PAUSE_MS), signal).catch(() => {});
    }
  }

  /** The watch can lag behind a late result that has just closed the Request, so this takes a fresh view first. */
  async #askIfOpen(question: Question, signal: AbortSignal): Promise<v1.Answer | undefined> {
    const { sessionId, request, invocationId } = question;
    const [handleId = ""] = question.handleIds;
    const view = await this.#connection.call(v1.WatchServiceService.inspect, { sessionId, handleId }, signal);
    const { openRequests, labels } = required(view.handle, "handle");
    if (!openRequests.some((open) => open.id === request.id)) return undefined;

    const asking = new AbortController();
    const unsubscribe = onAbort([signal, AbortSignal.timeout(LOOKUP_TIMEOUT_MS)], (reason) => asking.abort(reason));
    try {
      signal.throwIfAborted();
      const args = dataOf(request).args as Record<string, unknown>;
      const outcome = await question.lookUp({ invocationId, args, sessionId, labels, signal: asking.signal });
      return answerFor(question, outcome);
    } catch (cause) {
      // Wrapped, so that a SidecarError from the app's own calls is not taken for a verdict on this Request.
      throw new Error(`the lookup of the invocation ${invocationId} failed, and will be tried again`, { cause });
    } finally {
      unsubscribe();
    }
  }

  async #send(sessionId: string, answer: v1.Answer, signal: AbortSignal): Promise<void> {
    const { resume } = v1.RuntimeServiceService;
    try {
      await this.#connection.call(resume, { sessionId, answer }, signal);
    } catch (error) {
      if (!(answer.ok && hasCode(error, INVALID_REQUEST))) throw error;
      // The output is too large for an Answer, and the model must still learn that the call took effect.
      this.#report(error);
      const message = `the call took effect, but its output could not be delivered: ${error.message}`;
      await this.#connection.call(resume, { sessionId, answer: { ...answer, message } }, signal);
    }
  }
}

/** Only the exact forms count, since a lookup that forgot to return must not be read as "it did not". */
function answerFor({ request, toolName }: Question, outcome: unknown): v1.Answer | undefined {
  if (outcome === "unknown") return undefined;
  const { tookEffect, output } = (outcome ?? {}) as { tookEffect?: unknown; output?: unknown };
  const signed = { id: request.id, actor: `lookup:${toolName}` };
  if (tookEffect === true) return v1.Answer.create({ ...signed, ok: true, message: outputText(output) });
  if (tookEffect === false) return v1.Answer.create({ ...signed, ok: false, reason: "declined" });
  throw new TypeError('lookUpOutcome must give { tookEffect: true, output }, { tookEffect: false } or "unknown"');
}
