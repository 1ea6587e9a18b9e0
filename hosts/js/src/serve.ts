// The ServeTools loop. An invocation is held from its arrival until its result is stored or unwanted, and every new
// stream claims the held ones, so that a tool runs once whatever happens to the sidecar.
import { backOff, sharedController, within } from "./abort.js";
import type { Connection } from "./connection.js";
import { Courier } from "./courier.js";
import { hasCode, invalid, SidecarError } from "./errors.js";
import * as v1 from "./gen/v1.js";
import { isUnavailable } from "./status.js";
import { failure, type Tool } from "./tool.js";

export interface ServeOptions {
  /** Invocations at once. Default: no cap. */
  maxConcurrent?: number;
  /** How long closing waits for running tools and their results. Default 30 s. */
  drainMs?: number;
  /** Gets tools' exceptions, which the model never sees, and failures that are being retried. Default: console.error. */
  onError?: (error: unknown, invocation?: v1.Invocation) => void;
}

export interface ToolServer {
  /** Takes no more calls, and waits for those that are running. False where `drainMs` cut some short. */
  close(): Promise<boolean>;
}

/** Fixed, since an exception's own text may hold a secret. */
const EXCEPTION_TEXT = "the tool failed with an internal error";
/** Below the sidecar's limit on a message. Its far lower bound on a result is the sidecar's to apply. */
const MAX_RESULT_BYTES = 60 << 20;
/** A repeat can cross its own result on the wire, so ids are remembered for a while after that. */
const REMEMBERED = 4096;

export class ToolLoop implements ToolServer {
  readonly #connection: Connection;
  readonly #courier: Courier;
  readonly #options: ServeOptions;
  readonly #tools = new Map<string, Tool>();
  readonly #held = new Map<string, { cancel: AbortController; finished: Promise<void> }>();
  readonly #finished = new Set<string>();
  readonly #serving = sharedController();
  #loop: Promise<void> = Promise.resolve();
  #closing: Promise<boolean> | undefined;

  constructor(connection: Connection, tools: readonly Tool[], options: ServeOptions) {
    this.#connection = connection;
    this.#courier = new Courier(connection);
    this.#options = options;
    for (const tool of tools) {
      if (!tool?.spec) throw invalid("tools", "must each be made by tool()");
      if (this.#tools.has(tool.spec.name)) throw invalid("tools", `has the name "${tool.spec.name}" twice`);
      this.#tools.set(tool.spec.name, tool);
    }
  }

  /** Returns once the tools are registered. */
  start(): Promise<void> {
    const specs = [...this.#tools.values()].map((tool) => tool.spec);
    const { signal } = this.#serving;
    return new Promise((resolve, reject) => {
      let registered = false;
      const onReady = (): void => {
        registered = true;
        resolve();
      };
      const firstStream = (): Promise<void> =>
        this.#listen(specs, signal, onReady).catch((error: unknown) => {
          if (!registered) throw error;
        });
      this.#loop = this.#connection
        .retrying(firstStream, signal)
        .then(() => this.#keepListening(specs, signal), reject);
    });
  }

  close(): Promise<boolean> {
    this.#closing ??= this.#drain();
    return this.#closing;
  }

  async #drain(): Promise<boolean> {
    this.#serving.abort(new SidecarError(v1.ErrorCode.CLOSED, "the tools are no longer served"));
    await this.#loop;
    if (this.#held.size === 0) return true;
    const claiming = new AbortController();
    const claims = this.#keepListening([], claiming.signal);
    const running = [...this.#held.values()].map((held) => held.finished);
    const drained = await within(this.#options.drainMs ?? 30_000, Promise.all(running));
    claiming.abort();
    for (const { cancel } of this.#held.values()) {
      cancel.abort(new SidecarError(v1.ErrorCode.TOOL_CANCELLED, "the host is closing"));
    }
    await claims;
    return drained;
  }

  /** Never gives up: a host that has quietly stopped serving is worse than one that logs a refusal every second. */
  async #keepListening(specs: v1.Tool[], signal: AbortSignal): Promise<void> {
    let failures = 0;
    const onReady = (): void => {
      failures = 0;
    };
    while (!signal.aborted) {
      await this.#listen(specs, signal, onReady).catch((error: unknown) => {
        if (!signal.aborted && !isUnavailable(error)) this.#report(error);
      });
      await backOff(failures++, signal).catch(() => {});
    }
  }

  async #listen(tools: v1.Tool[], signal: AbortSignal, onReady: () => void): Promise<void> {
    const runningInvocationIds = [...this.#held].filter(([, held]) => !held.cancel.signal.aborted).map(([id]) => id);
    const request = { tools, maxConcurrent: this.#options.maxConcurrent ?? 0, runningInvocationIds, batched: true };
    for await (const message of this.#connection.stream(v1.ToolServiceService.serveTools, request, signal)) {
      if (message.ready) onReady();
      if (message.invoke) this.#accept(message.invoke);
      for (const invocation of message.moreInvocations) this.#accept(invocation);
      if (message.cancel) {
        const reason = new SidecarError(message.cancel.reason, "the sidecar cancelled this tool call");
        this.#held.get(message.cancel.invocationId)?.cancel.abort(reason);
      }
    }
  }

  #accept(invocation: v1.Invocation): void {
    const { id } = invocation;
    if (this.#held.has(id) || this.#finished.has(id)) return;
    const cancel = new AbortController();
    const finished = this.#run(invocation, cancel.signal)
      .then((result) => this.#deliver(invocation, result, cancel.signal))
      .finally(() => {
        this.#held.delete(id);
        this.#finished.add(id);
        const [oldest = id] = this.#finished;
        if (this.#finished.size > REMEMBERED) this.#finished.delete(oldest);
      });
    this.#held.set(id, { cancel, finished });
  }

  async #run(invocation: v1.Invocation, signal: AbortSignal): Promise<v1.ToolResult> {
    const { name, argumentsJson } = v1.ToolCall.create(invocation.call);
    const tool = this.#tools.get(name);
    if (!tool) return failure(`Unknown tool: ${name}`, "unknown_tool");
    try {
      const result = await tool.invoke(argumentsJson, { ...invocation, signal });
      const size = sizeOf(result);
      return size > MAX_RESULT_BYTES ? undeliverable(`it has ${size} bytes`) : result;
    } catch (error) {
      const stoppedAsAsked = signal.aborted && (error === signal.reason || (error as Error)?.name === "AbortError");
      if (!stoppedAsAsked) this.#report(error, invocation);
      return failure(EXCEPTION_TEXT, "exception");
    }
  }

  async #deliver(invocation: v1.Invocation, result: v1.ToolResult, unwanted: AbortSignal): Promise<void> {
    const request = { sessionId: invocation.sessionId, invocationId: invocation.id, result };
    if (await this.#courier.stored(request, unwanted)) return;
    for (let failures = 0; !unwanted.aborted; failures++) {
      try {
        await this.#connection.once(v1.ToolServiceService.completeToolCall, request, unwanted);
        return;
      } catch (error) {
        if (unwanted.aborted) return;
        if (!isUnavailable(error)) this.#report(error, invocation);
        if (request.result === result && refusesResult(error, result)) {
          request.result = undeliverable(error.message);
        } else if (hasCode(error, v1.ErrorCode.INVALID_REQUEST, v1.ErrorCode.NOT_FOUND, v1.ErrorCode.CLOSED)) {
          return;
        }
      }
      await backOff(failures, unwanted).catch(() => {});
    }
  }

  #report(error: unknown, invocation?: v1.Invocation): void {
    const log = (problem: unknown): void =>
      console.error(invocation ? `the tool ${invocation.call?.name} failed:` : "serving tools failed:", problem);
    Promise.resolve()
      .then(() => (this.#options.onError ?? log)(error, invocation))
      .catch(log);
  }
}

function sizeOf({ output, error, attachments = [] }: v1.ToolResult): number {
  return attachments.reduce((size, { data }) => size + data.length, Buffer.byteLength(output ?? error ?? ""));
}

/** Whether the call may still be waiting for a result. With attachments, NOT_FOUND may be about one of their digests. */
function refusesResult(error: unknown, { attachments = [] }: v1.ToolResult): error is SidecarError {
  if (hasCode(error, v1.ErrorCode.INVALID_REQUEST)) return true;
  return attachments.length > 0 && hasCode(error, v1.ErrorCode.NOT_FOUND);
}

function undeliverable(why: string): v1.ToolResult {
  return failure(`the tool ran, but its result could not be delivered: ${why}`, "undeliverable");
}
