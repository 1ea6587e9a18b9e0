// Keeps the lookup of an invocation's outcome from overlapping its run. The state belongs to the process, since the
// tool may still be running under another connection, or under a server that has been closed.
import { RecentIds } from "./recent-ids.js";

/** By invocation id. An idempotent call can be running under two servers at once. */
const running = new Map<string, Set<Promise<void>>>();
const retired = new RecentIds();

/** Records that the invocation runs, or has a result to deliver, until `finished` fulfils. */
export function trackInvocation(id: string, finished: Promise<void>): void {
  const runs = running.get(id) ?? new Set();
  running.set(id, runs.add(finished));
  void finished.then(() => {
    runs.delete(finished);
    if (runs.size === 0) running.delete(id);
  });
}

/** Keeps the invocation from starting in this process, as it may still be on the wire, and waits until it has ended. */
export async function retireInvocation(id: string): Promise<void> {
  retired.add(id);
  await Promise.all(running.get(id) ?? []);
}

export function isRetired(id: string): boolean {
  return retired.has(id);
}
