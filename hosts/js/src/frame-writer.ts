// Writes a Carry stream. Each message has the frames that queued in one tick, or during the write before it.
import type { ClientWritableStream } from "@grpc/grpc-js";
import type { CarryRequest, HostFrame } from "./gen/v1.js";

/** A message ends with the frame that takes its requests past this size, so it stays far below the sidecar's limit. */
const MESSAGE_BYTES = 1 << 20;

export class FrameWriter {
  readonly #rpc: ClientWritableStream<CarryRequest>;
  #queued: HostFrame[] = [];
  #isWriting = false;

  constructor(rpc: ClientWritableStream<CarryRequest>) {
    this.#rpc = rpc;
  }

  send(frame: HostFrame): void {
    this.#queued.push(frame);
    if (this.#isWriting) return;
    this.#isWriting = true;
    process.nextTick(this.#write);
  }

  /** Drops the frames that are not yet written. */
  stop(): void {
    this.#queued = [];
  }

  readonly #write = (): void => {
    this.#isWriting = this.#queued.length > 0;
    if (this.#isWriting) this.#rpc.write({ frames: this.#takeFrames() }, this.#write);
  };

  #takeFrames(): HostFrame[] {
    let count = 0;
    let bytes = 0;
    while (count < this.#queued.length && bytes < MESSAGE_BYTES) {
      bytes += this.#queued[count++]?.start?.request.length ?? 0;
    }
    return this.#queued.splice(0, count);
  }
}
