// Keeps a connection's Carry stream: it opens one on demand, and remembers a sidecar that would not serve it.
import type { ClientDuplexStream } from "@grpc/grpc-js";
import { CarrierStream } from "./carrier-stream.js";
import type { CarryRequest, CarryResponse } from "./gen/v1.js";
import type { ProcessHold } from "./process-hold.js";

/** How long a refusal stands on one connection. Behind a proxy, the sidecar can be upgraded while the connection lasts. */
const REFUSAL_MS = 30_000;

export class Carrier {
  readonly #openRpc: () => ClientDuplexStream<CarryRequest, CarryResponse>;
  readonly #hold: ProcessHold;
  /** The current stream, and retired ones that still have calls. */
  readonly #streams = new Set<CarrierStream>();
  #current: CarrierStream | undefined;
  #refusedUntil = 0;

  constructor(openRpc: () => ClientDuplexStream<CarryRequest, CarryResponse>, hold: ProcessHold) {
    this.#openRpc = openRpc;
    this.#hold = hold;
  }

  /** The stream for a new call, which may still be opening. Undefined where the call must be a plain RPC. */
  stream(): CarrierStream | undefined {
    if (!this.#current && this.#hold.canRelease && performance.now() >= this.#refusedUntil) this.#open();
    return this.#current;
  }

  /**
   * The next connection may reach another version of the sidecar. A server that is draining lets the open calls finish
   * on the old connection, and new calls must leave it, as plain RPCs do.
   */
  connectionLost(): void {
    this.#refusedUntil = 0;
    this.#current?.retire();
    this.#current = undefined;
  }

  close(): void {
    for (const stream of this.#streams) stream.close();
  }

  #open(): void {
    const stream = new CarrierStream(this.#openRpc(), this.#hold, (wasRefused) => {
      this.#streams.delete(stream);
      if (this.#current !== stream) return;
      this.#current = undefined;
      if (wasRefused) this.#refusedUntil = performance.now() + REFUSAL_MS;
    });
    this.#streams.add(stream);
    this.#current = stream;
  }
}
