// Keeps a ServeTools stream open: it registers the tools, passes on invocations and cancels, and reconnects.
import { backOff, onAbort, sharedController, unlessAborted } from "./abort.js";
import type { Connection } from "./connection.js";
import { type ReportError, SidecarError } from "./errors.js";
import * as v1 from "./gen/v1.js";
import type { Invocations } from "./invocations.js";
import { isUnavailable } from "./status.js";

type Registration = Pick<v1.ServeToolsRequest, "tools" | "maxConcurrent">;

export class ToolStream {
  readonly #connection: Connection;
  readonly #registration: Registration;
  readonly #invocations: Invocations;
  readonly #report: ReportError;
  /** Once this has aborted, a new stream registers no tools, and only claims the invocations that are held. */
  readonly #draining = sharedController();
  readonly #ending = sharedController();
  /** Fulfils once the latest stream can bring no more invocations. */
  #lastInvocation: Promise<void> = Promise.resolve();
  /** How far the last stream that was ready has been read. Its id is empty where there is none, or it gave none. */
  #lastReady: v1.BrokenStream = { streamId: "", invocationsRead: 0 };
  #loop: Promise<void> = Promise.resolve();

  constructor(connection: Connection, registration: Registration, invocations: Invocations, report: ReportError) {
    this.#connection = connection;
    this.#registration = registration;
    this.#invocations = invocations;
    this.#report = report;
  }

  /** Returns once the tools are registered. Throws CLOSED where draining begins before that. */
  start(): Promise<void> {
    const draining = this.#draining.signal;
    const registering = new Promise<void>((resolve, reject) => {
      let registered = false;
      const onReady = (): void => {
        registered = true;
        resolve();
      };
      const firstStream = (): Promise<void> =>
        this.#listen(onReady).catch((error: unknown) => {
          if (!registered) throw error;
        });
      this.#loop = this.#connection.retrying(firstStream, draining).then(() => this.#keepListening(), reject);
    });
    return unlessAborted(registering, draining);
  }

  /** Returns once no more invocations can arrive. Cancels are still read, and held invocations stay claimed. */
  drain(): Promise<void> {
    this.#draining.abort(new SidecarError(v1.ErrorCode.CLOSED, "the tools are no longer served"));
    return this.#lastInvocation;
  }

  end(): Promise<void> {
    this.#ending.abort();
    return this.#loop;
  }

  /** Never gives up: a host that has quietly stopped serving is worse than one that logs a refusal every second. */
  async #keepListening(): Promise<void> {
    const ending = this.#ending.signal;
    let failures = 0;
    const onReady = (): void => {
      failures = 0;
    };
    while (!ending.aborted) {
      await this.#listen(onReady).catch((error: unknown) => {
        if (!isUnavailable(error)) this.#report(error);
      });
      await backOff(failures++, ending).catch(() => {});
    }
  }

  /** Reads one stream. It returns without an error where this host ended the stream. */
  async #listen(onReady: () => void): Promise<void> {
    const draining = this.#draining.signal;
    const takesCalls = !draining.aborted;
    const request = {
      tools: takesCalls ? this.#registration.tools : [],
      maxConcurrent: this.#registration.maxConcurrent,
      runningInvocationIds: this.#invocations.claims(),
      batched: true,
      brokenStream: this.#lastReady.streamId ? { ...this.#lastReady } : undefined,
    };
    const stream = new AbortController();
    const stopAwaitingEnd = onAbort([this.#ending.signal], () => stream.abort());
    let stopAwaitingDrain = (): void => {};
    let afterLastInvocation = (): void => {};
    if (takesCalls) {
      this.#lastInvocation = new Promise((resolve) => {
        afterLastInvocation = resolve;
      });
    }
    try {
      for await (const message of this.#connection.stream(v1.ToolServiceService.serveTools, request, stream.signal)) {
        this.#countRead(message);
        const { ready, invoke, moreInvocations, cancel, drained } = message;
        if (ready) onReady();
        if (ready && takesCalls) stopAwaitingDrain = onAbort([draining], () => this.#askToDrain(ready, stream));
        if (invoke) this.#invocations.accept(invoke);
        for (const invocation of moreInvocations) this.#invocations.accept(invocation);
        if (cancel) {
          const reason = new SidecarError(cancel.reason, "the sidecar cancelled this tool call");
          this.#invocations.cancel(cancel.invocationId, reason);
        }
        if (drained) afterLastInvocation();
      }
    } catch (error) {
      if (!stream.signal.aborted) throw error;
    } finally {
      stopAwaitingEnd();
      stopAwaitingDrain();
      stream.abort();
      afterLastInvocation();
    }
  }

  /**
   * This must see each message before the host acts on it. The sidecar sends again whatever the count leaves out, so a
   * count that is too low could run a tool twice.
   */
  #countRead({ ready, invoke, moreInvocations }: v1.ServeToolsResponse): void {
    if (ready) this.#lastReady = { streamId: ready.streamId, invocationsRead: 0 };
    this.#lastReady.invocationsRead += (invoke ? 1 : 0) + moreInvocations.length;
  }

  /**
   * An older sidecar gives no stream id, and another replica does not know it. The only way to stop the invocations is
   * then to end the stream. Those that are on the wire are lost, unless a later stream tells the same sidecar how many
   * were read.
   */
  #askToDrain({ streamId }: v1.ToolsReady, stream: AbortController): void {
    if (!streamId) stream.abort();
    else
      this.#connection.once(v1.ToolServiceService.drainTools, { streamId }, stream.signal).catch(() => stream.abort());
  }
}
