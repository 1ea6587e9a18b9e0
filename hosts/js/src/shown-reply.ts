// What a reader has been shown of one reply. Its text, its reasoning and each of its calls have offsets of their own.
import type * as v1 from "./gen/v1.js";

/** One of the three fields is set. */
export type Delta = Pick<v1.Event, "textDelta" | "reasoningDelta" | "callDelta">;

class ShownText {
  #text = "";
  /** The size of the text in UTF-8, which is what offsets count. */
  #bytes = 0;

  /** Gives the part of `delta` that is new, which may be empty. After a gap, the rest waits for the Reply. */
  show(delta: v1.TextDelta | undefined): v1.TextDelta {
    const offset = this.#bytes;
    if (!delta || delta.offset > offset) return { text: "", offset };
    const unseen = Buffer.from(delta.text).subarray(offset - delta.offset);
    const text = unseen.toString();
    this.#text += text;
    this.#bytes += unseen.length;
    return { text, offset };
  }

  /**
   * The delta that completes a draft, or an empty one where `whole` does not go on from what was shown. The sidecar
   * trims reasoning and may mend arguments, so a draft's offsets need not hold in the Reply.
   */
  restOf(whole: string): v1.TextDelta {
    const shown = [this.#text, this.#text.trimStart()].find((start) => whole.startsWith(start));
    return { text: shown === undefined ? "" : whole.slice(shown.length), offset: this.#bytes };
  }
}

export class ShownReply {
  readonly #text = new ShownText();
  readonly #reasoning = new ShownText();
  readonly #calls = new Map<number, { name: string; arguments: ShownText }>();

  /** Gives the part of a delta that is new, if any is, and counts that as shown. */
  show({ textDelta, reasoningDelta, callDelta }: Delta): Delta | undefined {
    if (callDelta) return this.#showCall(callDelta);
    const unseen = textDelta ? this.#text.show(textDelta) : this.#reasoning.show(reasoningDelta);
    if (!unseen.text) return undefined;
    return textDelta ? { textDelta: unseen } : { reasoningDelta: unseen };
  }

  /** The finished reply as deltas to `show`, in the order in which a model writes them. */
  asDeltas(reply: v1.Reply, includeDrafts = false): Delta[] {
    const text = { textDelta: { text: reply.text, offset: 0 } };
    if (!includeDrafts) return [text];
    const calls = reply.toolCalls.map(({ name, argumentsJson }, index) => ({
      callDelta: { index, name, arguments: this.#call(index).arguments.restOf(argumentsJson) },
    }));
    return [{ reasoningDelta: this.#reasoning.restOf(reply.reasoning) }, text, ...calls];
  }

  /** A call's name is news by itself, since it can come before any of its arguments. */
  #showCall({ index, name, arguments: written }: v1.CallDelta): Delta | undefined {
    const call = this.#call(index);
    const unseen = call.arguments.show(written);
    if (name && name !== call.name) call.name = name;
    else if (!unseen.text) return undefined;
    return { callDelta: { index, name: call.name, arguments: unseen } };
  }

  #call(index: number): { name: string; arguments: ShownText } {
    const call = this.#calls.get(index) ?? { name: "", arguments: new ShownText() };
    this.#calls.set(index, call);
    return call;
  }
}
