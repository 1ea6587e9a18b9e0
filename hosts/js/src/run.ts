// A client run: one Run or StreamRun call for the prompt, and one more for each Answer. Each has an idempotency key, so
// it is retried freely. The sidecar does not stop such a run when its call is cancelled, so stopping calls Interrupt.
// That names the first call's key, by which the sidecar stops a task that the call started and spares one that it steered.
import { randomUUID } from "node:crypto";
import { backOff, onAbort, sharedController, timerMs, unlessAborted, within } from "./abort.js";
import { ask, exceptOutcomes } from "./ask.js";
import type { Connection } from "./connection.js";
import { Cursor, type Deltas } from "./cursor.js";
import { hasCode, SidecarError } from "./errors.js";
import * as v1 from "./gen/v1.js";
import { type Event, required } from "./messages.js";
import { placeOf, refusedAnswer, runRequest, runResult } from "./run-messages.js";
import type { RunOptions, RunResult, RunStream } from "./run-types.js";
import { isUnavailable, wasNeverSent } from "./status.js";

const { CLOSED, CONFLICT, INTERRUPTED, INVALID_REQUEST, NOT_FOUND, RUN_TIMEOUT, UNAVAILABLE } = v1.ErrorCode;

/** How long a stopped run waits to hear that it was interrupted, before it says that it has not heard. */
export const CONFIRM_MS = 5000;
/** How long after its connection broke a Run may yet be stored. */
const STRAGGLER_MS = 1000;
/** The sidecar keeps the deadline. This much later it is kept here, for a run that is suspended or out of reach. */
const DEADLINE_GRACE_MS = 1000;

export class Run<Output> implements RunStream<Output> {
  readonly #connection: Connection;
  readonly #options: RunOptions<Output>;
  readonly #hasLookup: (toolName: string) => boolean;
  readonly #first: v1.RunRequest;
  readonly #cursor: Cursor | undefined;
  readonly #includeDrafts: boolean;
  readonly #events: AsyncGenerator<Event, void>;
  readonly #stop = sharedController();
  /** Outlives #stop: a Run that is on its way must be left to arrive, or Interrupt could come first and miss it. */
  readonly #calls = new AbortController();
  /** Until when a call that was sent may still start the task. */
  #mayStartUntil = 0;
  #mayExist: boolean;
  #deadline = Number.POSITIVE_INFINITY;
  #latest: v1.RunResult | undefined;
  #ending: { result: RunResult<Output> } | { error: unknown } | undefined;

  /** With `deltas` the run is streamed. */
  constructor(
    connection: Connection,
    options: RunOptions<Output>,
    hasLookup: (toolName: string) => boolean,
    deltas?: Deltas,
  ) {
    this.#connection = connection;
    this.#options = options;
    this.#hasLookup = hasLookup;
    this.#first = runRequest(options);
    this.#mayExist = Boolean(options.idempotencyKey);
    this.#cursor = deltas && new Cursor(0, deltas);
    this.#includeDrafts = Boolean(deltas?.includeDrafts);
    this.#events = this.#drive();
  }

  [Symbol.asyncIterator](): AsyncIterator<Event> {
    return this.#events;
  }

  async result(): Promise<RunResult<Output>> {
    while (!(await this.#events.next()).done);
    const ending = this.#ending ?? { error: new SidecarError(INTERRUPTED, "the stream was left before the run ended") };
    if ("error" in ending) throw ending.error;
    return ending.result;
  }

  async *#drive(): AsyncGenerator<Event, void> {
    const { signal, timeoutMs, output, detach } = this.#options;
    const stop = this.#stop;
    let timer: NodeJS.Timeout | undefined;
    let interrupting: Promise<void> | undefined;
    const unsubscribe = onAbort([signal], (reason) => stop.abort(reason));
    try {
      stop.signal.throwIfAborted();
      // A listener, since the reader may be busy with an event when the stop comes.
      onAbort([stop.signal], (reason) => {
        if (detach && !hasCode(reason, RUN_TIMEOUT)) return;
        interrupting = this.#interrupt();
        const { interrupts } = this.#connection;
        const tracked: Promise<void> = interrupting.catch(() => {}).finally(() => interrupts.delete(tracked));
        interrupts.add(tracked);
      });
      if (timeoutMs) {
        this.#deadline = performance.now() + timeoutMs;
        if (timerMs(timeoutMs) === timeoutMs)
          timer = setTimeout(() => this.#timeOut(), timerMs(timeoutMs + DEADLINE_GRACE_MS));
      }
      this.#ending = { result: await runResult(yield* this.#converse(), output) };
    } catch (error) {
      this.#ending = { error: stop.signal.aborted ? stop.signal.reason : error };
      if (isUnavailable(error)) error.idempotencyKey = this.#first.idempotencyKey;
    } finally {
      unsubscribe();
      clearTimeout(timer);
      if (!this.#ending) stop.abort();
      await this.#finish(interrupting);
    }
  }

  /** Throws how the run failed. A stop that the sidecar has not confirmed says so. */
  async #finish(interrupting: Promise<void> | undefined): Promise<void> {
    if (!interrupting) this.#calls.abort();
    const cause = await within(CONFIRM_MS, interrupting ?? Promise.resolve()).then(
      (confirmed) => (confirmed ? undefined : new Error("it is tried again until this connection is closed")),
      (error: Error) => error,
    );
    if (cause) {
      const message = `the run may still be going, since the sidecar has not confirmed its interrupt: ${cause.message}`;
      const { reason } = this.#stop.signal;
      const refusal = cause instanceof SidecarError ? cause.code : UNAVAILABLE;
      const code = hasCode(reason, RUN_TIMEOUT) ? RUN_TIMEOUT : refusal;
      const error = new SidecarError(code, message, placeOf(this.#latest), { cause: reason });
      error.idempotencyKey = this.#first.idempotencyKey;
      this.#ending = { error };
    }
    if (this.#ending && "error" in this.#ending) throw this.#ending.error;
  }

  async *#converse(): AsyncGenerator<Event, v1.RunResult> {
    const waitFor = this.#options.waitFor && exceptOutcomes(this.#options.waitFor, this.#hasLookup);
    let accepted = this.#first;
    let result = yield* this.#follow(accepted);
    while (result.pending && waitFor) {
      const { sessionId, pending } = result;
      const answer = await ask(this.#connection, waitFor, sessionId, pending, this.#stop.signal);
      if (answer === "left open") break;
      if (performance.now() >= this.#deadline) this.#timeOut();
      let refusal: SidecarError | undefined;
      if (answer !== "closed") {
        const request = v1.RunRequest.create({ sessionId, answer, idempotencyKey: randomUUID() });
        try {
          result = yield* this.#follow(request);
          accepted = request;
          continue;
        } catch (error) {
          if (hasCode(error, INVALID_REQUEST)) throw refusedAnswer(error, result);
          if (!hasCode(error, CLOSED, CONFLICT)) throw error;
          refusal = error;
        }
      }
      // The Request expired or someone else answered it, and the task went on without this caller.
      await this.#refuseClosed(result);
      result = yield* this.#follow(accepted);
      if (refusal && result.pending?.id === pending.id) throw refusal;
    }
    return result;
  }

  /** Keys go with their session, so repeating a Run in one that is being deleted would start it afresh. */
  async #refuseClosed(result: v1.RunResult): Promise<void> {
    const request = { sessionId: result.sessionId, handleId: "" };
    const { handle } = await this.#connection.call(v1.WatchServiceService.inspect, request, this.#stop.signal);
    if (handle?.state === v1.HandleState.CLOSED) throw new SidecarError(INTERRUPTED, "closed", placeOf(result));
  }

  async *#follow(request: v1.RunRequest): AsyncGenerator<Event, v1.RunResult> {
    const stop = this.#stop.signal;
    const endure = this.#connection.outage(stop);
    for (;;) {
      stop.throwIfAborted();
      const run = { ...request, timeoutMs: this.#timeoutMsFor(request) };
      try {
        this.#latest = required(yield* this.#attempt(run), "run result");
        return this.#latest;
      } catch (error) {
        // Where the call was a repeat, the sidecar's timeout ends only that call.
        if (hasCode(error, RUN_TIMEOUT)) this.#stop.abort(error);
        await endure(error);
      }
    }
  }

  /** What is left of the run's time, or zero where the sidecar is not to keep the deadline. */
  #timeoutMsFor(request: v1.RunRequest): number {
    // An Answer's timeout interrupts its task, which after steering may be another caller's.
    if (request.answer && this.#first.ifBusy === v1.IfBusy.STEER) return 0;
    const leftMs = Math.max(1, Math.ceil(this.#deadline - performance.now()));
    return Number.isFinite(leftMs) ? leftMs : 0;
  }

  async *#attempt(run: v1.RunRequest): AsyncGenerator<Event, v1.RunResult | undefined> {
    const { signal } = this.#calls;
    const stop = this.#stop.signal;
    if (!this.#cursor)
      return (await this.#awaitReply(this.#connection.once(v1.RunServiceService.run, run, signal, stop))).result;
    const request = { run, includeDrafts: this.#includeDrafts };
    const stream = this.#connection.stream(v1.RunServiceService.streamRun, request, signal, stop);
    for (let next = await this.#awaitReply(stream.next()); !next.done; next = await this.#awaitReply(stream.next())) {
      for (const event of next.value.events) {
        stop.throwIfAborted();
        yield* this.#cursor.advance(event);
      }
      if (next.value.result) {
        await stream.return(undefined);
        return next.value.result;
      }
    }
    return undefined;
  }

  #awaitReply<T>(reply: Promise<T>): Promise<T> {
    const before = this.#mayStartUntil;
    this.#mayStartUntil = Number.POSITIVE_INFINITY;
    const settled = (error?: unknown): void => {
      const unsent = isUnavailable(error) && wasNeverSent(error);
      this.#mayExist ||= !unsent;
      this.#mayStartUntil = isUnavailable(error) && !unsent ? performance.now() + STRAGGLER_MS : before;
    };
    reply.then(() => settled(), settled);
    return unlessAborted(reply, this.#stop.signal);
  }

  async #interrupt(): Promise<void> {
    const { sessionId, idempotencyKey } = this.#first;
    const request = v1.InterruptRequest.create({ sessionId, idempotencyKey });
    try {
      for (let failures = 0; ; failures++) {
        const mayYetStart = performance.now() < this.#mayStartUntil;
        if (!mayYetStart && !this.#mayExist) return;
        try {
          await this.#connection.once(v1.RuntimeServiceService.interrupt, request);
          return;
        } catch (error) {
          if (!hasCode(error, NOT_FOUND, UNAVAILABLE)) throw error;
          if (error.code === NOT_FOUND && !mayYetStart) return;
        }
        await backOff(failures, this.#connection.closed);
      }
    } finally {
      this.#calls.abort();
    }
  }

  #timeOut(): void {
    const message = `the run passed its timeout of ${this.#options.timeoutMs} ms`;
    this.#stop.abort(new SidecarError(RUN_TIMEOUT, message, placeOf(this.#latest)));
  }
}
