import * as v1 from "./gen/v1.js";
import { type Event, eventFromWire } from "./messages.js";
import { type Delta, ShownReply } from "./shown-reply.js";

/** Which deltas a reader asked for. */
export type Deltas = Pick<v1.WatchRequest, "includeDeltas" | "includeDrafts">;

/**
 * A reader's place in a session's events. It drops what a new stream repeats, and puts before each Reply the deltas
 * that the reader has missed of it.
 */
export class Cursor {
  sequence: number;
  readonly #deltas: Deltas;
  /** By handle: the reply that its model is writing. */
  readonly #replies = new Map<string, ShownReply>();

  constructor(sequence: number, deltas: Deltas) {
    this.sequence = sequence;
    this.#deltas = deltas;
  }

  *advance(event: v1.Event): Generator<Event> {
    if (event.textDelta || event.reasoningDelta || event.callDelta) {
      yield* this.#unseen(event, [event]);
    } else if (event.sequence > this.sequence) {
      if (event.modelReplied && this.#deltas.includeDeltas) {
        yield* this.#unseen(event, this.#replyOf(event).asDeltas(event.modelReplied, this.#deltas.includeDrafts));
      }
      // Not taskSettled or steered: either can come while the current reply is still being written.
      if (event.modelReplied || event.modelRetried || event.stateChanged || event.compacted) {
        this.#replies.delete(event.handleId);
      }
      this.sequence = event.sequence;
      yield eventFromWire(event);
    }
  }

  *#unseen(origin: v1.Event, deltas: Delta[]): Generator<Event> {
    const { sessionId, handleId, task, time } = origin;
    for (const delta of deltas) {
      const unseen = this.#replyOf(origin).show(delta);
      if (unseen) yield eventFromWire(v1.Event.create({ sessionId, handleId, task, time, ...unseen }));
    }
  }

  #replyOf({ handleId }: v1.Event): ShownReply {
    const reply = this.#replies.get(handleId) ?? new ShownReply();
    this.#replies.set(handleId, reply);
    return reply;
  }
}
