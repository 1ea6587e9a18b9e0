// Runs a server's invocations and delivers their results. An invocation is held from its arrival until its result is
// stored or unwanted, and every new stream claims the held ones, so that a tool runs once whatever happens to the sidecar.
import { backOff } from "./abort.js";
import type { Connection } from "./connection.js";
import { Courier } from "./courier.js";
import { hasCode, type ReportError, type SidecarError } from "./errors.js";
import * as v1 from "./gen/v1.js";
import { isRetired, trackInvocation } from "./process-invocations.js";
import { RecentIds } from "./recent-ids.js";
import { isUnavailable } from "./status.js";
import { failure, OUTCOME_UNKNOWN, type Tool } from "./tool.js";

const { CLOSED, INVALID_REQUEST, NOT_FOUND } = v1.ErrorCode;

/** Fixed, since an exception's own text may hold a secret. */
const EXCEPTION_TEXT = "the tool failed with an internal error";
/** Below the sidecar's limit on a message. Its far lower bound on a result is the sidecar's to apply. */
const MAX_RESULT_BYTES = 60 << 20;
/** A timer that a tool sets for its deadline can fire this much before it. */
const EARLY_TIMER_MS = 25;

export class Invocations {
  readonly #connection: Connection;
  readonly #courier: Courier;
  readonly #tools: ReadonlyMap<string, Tool>;
  readonly #report: ReportError;
  readonly #held = new Map<string, { cancel: AbortController; finished: Promise<void> }>();
  /** A repeat can cross its own result on the wire, so ids are remembered for a while after that. */
  readonly #finished = new RecentIds();

  constructor(connection: Connection, tools: ReadonlyMap<string, Tool>, report: ReportError) {
    this.#connection = connection;
    this.#courier = new Courier(connection);
    this.#tools = tools;
    this.#report = report;
  }

  get isIdle(): boolean {
    return this.#held.size === 0;
  }

  /** Fulfils once those that are held now have ended. */
  async idle(): Promise<void> {
    await Promise.all([...this.#held.values()].map((held) => held.finished));
  }

  /** The ids for a new stream to claim. */
  claims(): string[] {
    return [...this.#held].filter(([, held]) => !held.cancel.signal.aborted).map(([id]) => id);
  }

  accept(invocation: v1.Invocation): void {
    const { id } = invocation;
    if (this.#held.has(id) || this.#finished.has(id) || isRetired(id)) return;
    const cancel = new AbortController();
    const finished = this.#runAndDeliver(invocation, cancel.signal).finally(() => {
      this.#held.delete(id);
      this.#finished.add(id);
    });
    this.#held.set(id, { cancel, finished });
    trackInvocation(id, finished);
  }

  cancel(id: string, reason: SidecarError): void {
    this.#held.get(id)?.cancel.abort(reason);
  }

  cancelAll(reason: SidecarError): void {
    for (const { cancel } of this.#held.values()) cancel.abort(reason);
  }

  async #runAndDeliver(invocation: v1.Invocation, cancelled: AbortSignal): Promise<void> {
    const result = await this.#run(invocation, cancelled);
    // An error says that the tool took no effect, which is not known of a tool that its deadline may have stopped.
    if (result.error !== undefined && isOverdue(invocation)) return;
    const refusal = await this.#deliver(invocation, result, cancelled);
    if (refusal) await this.#deliver(invocation, this.#undeliverable(invocation, refusal.message), cancelled);
  }

  async #run(invocation: v1.Invocation, signal: AbortSignal): Promise<v1.ToolResult> {
    const { name, argumentsJson } = v1.ToolCall.create(invocation.call);
    const tool = this.#tools.get(name);
    if (!tool) return failure(`Unknown tool: ${name}`, "unknown_tool");
    try {
      const result = await tool.invoke(argumentsJson, { ...invocation, signal });
      const size = sizeOf(result);
      return size > MAX_RESULT_BYTES ? this.#undeliverable(invocation, `it has ${size} bytes`) : result;
    } catch (error) {
      const stoppedAsAsked = signal.aborted && (error === signal.reason || (error as Error)?.name === "AbortError");
      if (!stoppedAsAsked) this.#report(error, invocation);
      return this.#unintendedFailure(invocation, EXCEPTION_TEXT, "exception");
    }
  }

  /** Gives the sidecar's refusal where it would still take another result. */
  async #deliver(
    invocation: v1.Invocation,
    result: v1.ToolResult,
    cancelled: AbortSignal,
  ): Promise<SidecarError | undefined> {
    // An output is wanted even after a cancel, since under require_outcome it settles the call. Nothing else is.
    const unwanted = result.output === undefined ? cancelled : this.#connection.closed;
    const request = { sessionId: invocation.sessionId, invocationId: invocation.id, result };
    if (await this.#courier.stored(request, unwanted)) return;
    for (let failures = 0; !unwanted.aborted; failures++) {
      try {
        await this.#connection.once(v1.ToolServiceService.completeToolCall, request, unwanted);
        return;
      } catch (error) {
        if (unwanted.aborted) return;
        // Deleting a session cancels its calls, so nothing is wrong where a cancelled call is gone.
        if (cancelled.aborted && hasCode(error, NOT_FOUND, CLOSED)) return;
        if (!isUnavailable(error)) this.#report(error, invocation);
        if (refusesResult(error, result)) return error;
        if (hasCode(error, NOT_FOUND, CLOSED)) return;
      }
      await backOff(failures, unwanted).catch(() => {});
    }
  }

  #undeliverable(invocation: v1.Invocation, why: string): v1.ToolResult {
    const text = `the tool ran, but its result could not be delivered: ${why}`;
    return this.#unintendedFailure(invocation, text, "undeliverable");
  }

  /** The tool may have taken effect before such a failure. Where it has a lookup, that is left to say. */
  #unintendedFailure(invocation: v1.Invocation, text: string, kind: string): v1.ToolResult {
    const hasLookup = this.#tools.get(invocation.call?.name ?? "")?.lookUpOutcome !== undefined;
    return failure(text, hasLookup ? OUTCOME_UNKNOWN : kind);
  }
}

function isOverdue({ deadline }: v1.Invocation): boolean {
  return deadline !== undefined && Date.now() >= deadline.getTime() - EARLY_TIMER_MS;
}

function sizeOf({ output, error, attachments = [] }: v1.ToolResult): number {
  return attachments.reduce((size, { data }) => size + data.length, Buffer.byteLength(output ?? error ?? ""));
}

/** Whether the call may still be waiting for a result. With attachments, NOT_FOUND may be about one of their digests. */
function refusesResult(error: unknown, { attachments = [] }: v1.ToolResult): error is SidecarError {
  if (hasCode(error, INVALID_REQUEST)) return true;
  return attachments.length > 0 && hasCode(error, NOT_FOUND);
}
