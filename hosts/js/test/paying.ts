// What the tests of outcomes share: an agent that calls one tool under `requireOutcome`, and ways to see how that ends.
import assert from "node:assert/strict";
import { OutcomeUnknownError, type Sidecar, type TaskResult } from "toolnexus-sidecar";

/** The options of a run in the session `name`, whose agent `name` calls the tool `name`. */
export function paying(name: string, sessionId = name) {
  return { agent: { name, tools: [name], requireOutcome: [name] }, prompt: "go", sessionId };
}

/** A tool's function that leaves its outcome open at once. */
export function unsure(): never {
  throw new OutcomeUnknownError("the bank did not answer");
}

export function settled(sidecar: Sidecar, name: string, sessionId = name): Promise<TaskResult> {
  return sidecar.wait({ sessionId, handleId: `root/${name}.1`, untilSettled: true });
}

/** Runs `paying(name)` until it halts on a Request of kind "outcome", and gives that Request's id. */
export async function halt(sidecar: Sidecar, name: string, sessionId = name): Promise<string> {
  const { pending } = await sidecar.run(paying(name, sessionId));
  assert.equal(pending?.kind, "outcome");
  return pending.id;
}
