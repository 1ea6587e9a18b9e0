import { setMaxListeners } from "node:events";
import { setTimeout } from "node:timers/promises";

/** Calls `listener` once one of the signals has aborted, even where it already has. Returns the way to unsubscribe. */
export function onAbort(signals: (AbortSignal | undefined)[], listener: (reason: unknown) => void): () => void {
  const unsubscribe = (): void => {
    for (const signal of signals) signal?.removeEventListener("abort", check);
  };
  const check = (): void => {
    const aborted = signals.find((signal) => signal?.aborted);
    if (!aborted) return;
    unsubscribe();
    listener(aborted.reason);
  };
  for (const signal of signals) signal?.addEventListener("abort", check);
  check();
  return unsubscribe;
}

/** A controller whose signal any number of calls may listen to. */
export function sharedController(): AbortController {
  const controller = new AbortController();
  setMaxListeners(0, controller.signal);
  return controller;
}

/** Settles as `work` does, or rejects with the reason of the first signal to abort. */
export function unlessAborted<T>(work: Promise<T>, ...signals: (AbortSignal | undefined)[]): Promise<T> {
  return new Promise((resolve, reject) => {
    const unsubscribe = onAbort(signals, reject);
    work.then(resolve, reject).finally(unsubscribe);
  });
}

/** Whether `work` fulfils within `ms`. */
export async function within(ms: number, work: Promise<unknown>): Promise<boolean> {
  const timer = new AbortController();
  try {
    return await Promise.race([work.then(() => true), setTimeout(timerMs(ms), false, { signal: timer.signal })]);
  } finally {
    timer.abort();
  }
}

/** Node fires a timer at once where its delay does not fit 32 bits. */
export function timerMs(ms: number): number {
  return Math.min(ms, 2 ** 31 - 1);
}

/** The pause after `failures` failures in a row: from 25 ms to a second, with jitter. */
export function backOff(failures: number, ...signals: (AbortSignal | undefined)[]): Promise<void> {
  return pauseWithJitter(Math.min(25 * 2 ** failures, 1000), ...signals);
}

/** Waits for between half of `longestMs` and all of it, or rejects with the reason of the first signal to abort. */
export function pauseWithJitter(longestMs: number, ...signals: (AbortSignal | undefined)[]): Promise<void> {
  const ms = longestMs * (0.5 + Math.random() / 2);
  const timer = new AbortController();
  return unlessAborted(setTimeout(ms, undefined, { signal: timer.signal }), ...signals).finally(() => timer.abort());
}
