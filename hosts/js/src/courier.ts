// Results that are ready in one turn of the event loop go in one call, which costs the sidecar little more than one.
import { setImmediate } from "node:timers/promises";
import type { Connection } from "./connection.js";
import * as v1 from "./gen/v1.js";

const PARCEL_RESULTS = 256;
/** In characters. A larger result goes alone. */
const PARCEL_RESULT_SIZE = 8 << 10;

export class Courier {
  readonly #connection: Connection;
  #open: { results: v1.CompleteToolCallRequest[]; stored: Promise<boolean> } | undefined;

  constructor(connection: Connection) {
    this.#connection = connection;
  }

  /** Tries once. Where this gives false, the result must be sent alone. */
  async stored(request: v1.CompleteToolCallRequest, unwanted: AbortSignal): Promise<boolean> {
    if (unwanted.aborted) return false;
    const { output, error, metadataJson = "", pending, attachments } = request.result ?? {};
    // The sidecar may refuse either of these, and attachments can fill a message by themselves.
    if (pending || attachments?.length) return false;
    if ((output ?? error ?? "").length + metadataJson.length > PARCEL_RESULT_SIZE) return false;
    if (!this.#open || this.#open.results.length === PARCEL_RESULTS) {
      const results: v1.CompleteToolCallRequest[] = [];
      this.#open = { results, stored: this.#send(results, unwanted) };
    }
    this.#open.results.push(request);
    return this.#open.stored;
  }

  /** The first result's signal ends the call, and the others then go alone. */
  async #send(results: v1.CompleteToolCallRequest[], unwanted: AbortSignal): Promise<boolean> {
    await setImmediate();
    if (this.#open?.results === results) this.#open = undefined;
    if (results.length === 1) return false;
    return this.#connection.once(v1.ToolServiceService.completeToolCalls, { results }, unwanted).then(
      () => true,
      () => false,
    );
  }
}
