import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { after, test } from "node:test";
import {
  dataOf,
  ErrorCode,
  type Invocation,
  type Outcome,
  type OutcomeQuery,
  pending,
  type Sidecar,
  ToolError,
  tool,
} from "toolnexus-sidecar";
import type { ServeToolsResponse, WatchHandlesResponse } from "toolnexus-sidecar/v1";
import { calling, collect, Daemon, deferred, scripted, until } from "./daemon.js";
import { halt, paying, settled, unsure } from "./paying.js";
import { relayedHost, timeoutAfter } from "./relay.js";

const NAMES = `fenced by_hand wager carried skipped wordy unclear throws refuses foreign own nested raced slow undelivered
  delayed probe huge restarted`;
const daemon = new Daemon({
  ...scripted(
    calling("killed", { cents: "=9007199254740993" }),
    calling("many", ...Array(12).fill({})),
    calling("forty", ...Array(40).fill({})),
    { when: { agent: "lead", turn: 1 }, calls: [{ name: "task", args: { agent: "nested", prompt: "go" } }] },
    ...NAMES.split(/\s+/).map((name) => calling(name)),
  ),
  limits: { host_grace_ms: 200 },
}).start();
after(() => daemon.stop());
const sidecar = await daemon.connect();

const took = (output: unknown): Outcome => ({ tookEffect: true, output });

/** A tool to serve beside another. Once `passProbe` returns, their lookups have seen every earlier Request. */
const probe = tool({ name: "probe", run: unsure, lookUpOutcome: () => took("") });
async function passProbe(sessionId: string): Promise<void> {
  await sidecar.run(paying("probe", sessionId));
  await settled(sidecar, "probe", sessionId);
}

/** A lookup that records its queries, and gives `outcome`. */
function recording(outcome: Outcome) {
  const queries: OutcomeQuery[] = [];
  const lookUpOutcome = (query: OutcomeQuery) => {
    queries.push(query);
    return outcome;
  };
  return { queries, lookUpOutcome };
}

test("the next process settles a call whose host was killed, and does not run it again", async (t) => {
  const child = spawn(process.execPath, ["build/test/hanging-host.js", daemon.address, "killed"]);
  t.after(() => child.kill("SIGKILL"));
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  await lines.next();
  const run = sidecar.run({ ...paying("killed"), labels: { tenant: "acme" } });
  const invocationId = (await lines.next()).value;
  child.kill("SIGKILL");
  assert.equal((await run).pending?.kind, "outcome");

  const { queries, lookUpOutcome } = recording(took({ receipt: 7 }));
  await sidecar.serveTools([tool({ name: "killed", run: () => assert.fail("ran again"), lookUpOutcome })]);
  const { text, toolCalls } = await settled(sidecar, "killed");
  assert.equal(text, 'Done: {"receipt":7}');
  assert.equal(toolCalls[0]?.answers[0]?.actor, "lookup:killed");
  assert.deepEqual(
    queries.map(({ signal: _, ...query }) => query),
    [{ invocationId, args: { cents: 9007199254740993n }, sessionId: "killed", labels: { tenant: "acme" } }],
  );
});

test("a call that took no effect fails as TOOL_UNAVAILABLE, and a run with a waitFor waits for the lookup", async () => {
  await sidecar.serveTools([tool({ name: "fenced", run: unsure, lookUpOutcome: () => ({ tookEffect: false }) })]);
  const waitFor = () => assert.fail("waitFor was asked for an outcome");
  const [record] = (await sidecar.run({ ...paying("fenced"), waitFor })).toolCalls;
  assert.deepEqual([record?.errorCode, record?.answers[0]?.reason], [ErrorCode.TOOL_UNAVAILABLE, "declined"]);
});

test("without a lookup, a waitFor that approves everything leaves the outcome open for an Answer", async () => {
  await sidecar.serveTools([tool({ name: "by_hand", run: unsure })]);
  const { pending, sessionId } = await sidecar.run({ ...paying("by_hand"), waitFor: () => true });
  assert.equal(pending?.kind, "outcome");
  const answer = { id: pending.id, ok: true, message: "receipt 7" };
  assert.equal((await sidecar.run({ sessionId, answer })).text, "Done: receipt 7");
});

test("a tool's own Request of kind outcome goes to waitFor", async () => {
  const OWN_DATA = [
    undefined,
    { name: "wager", invocationId: "mine" },
    { args: {}, invocationId: "mine" },
    { name: "wager", args: {}, invocationId: null },
  ];
  const run = (_: unknown, { answer, labels }: Invocation) =>
    answer ? "won" : pending({ kind: "outcome", prompt: "Won?", data: OWN_DATA[Number(labels.data)] });
  const { queries, lookUpOutcome } = recording({ tookEffect: false });
  await sidecar.serveTools([tool({ name: "wager", run, lookUpOutcome })]);
  for (const index of OWN_DATA.keys()) {
    const options = { ...paying("wager", `wager-${index}`), labels: { data: String(index) }, waitFor: () => true };
    assert.equal((await sidecar.run(options)).text, "Done: won");
  }
  assert.deepEqual(queries, []);
});

test("a question that its task left open is looked up in the next task", async () => {
  const first = await sidecar.serveTools([tool({ name: "carried", run: unsure })]);
  const { sessionId, handleId, pending } = await sidecar.run(paying("carried"));
  assert.equal(pending?.kind, "outcome");
  await sidecar.interrupt({ sessionId, handleId });
  await first.close();

  const { queries, lookUpOutcome } = recording(took("receipt 7"));
  await sidecar.serveTools([tool({ name: "carried", run: () => "paid again", lookUpOutcome })]);
  const { status } = await sidecar.run({ sessionId, handleId, prompt: "Did it go through?", waitFor: () => false });
  assert.equal(status, "done");
  assert.deepEqual(
    queries.map((query) => query.invocationId),
    [dataOf(pending).invocationId],
  );
  assert.match(await sidecar.getModelRequest({ sessionId, handleId, task: 2, turn: 1 }), /receipt 7/);
});

test("a question is still answered where its task ends during the lookup, and the watch skips that", async (t) => {
  const [asked, interrupted, refused] = [deferred(), deferred(), deferred()];
  const host = await relayedHost(t, daemon, {
    message: (_, message) => ((message as WatchHandlesResponse).removed?.length ? 0 : 1),
    after: (method, error) => void (method === "resume" && error && refused.resolve()),
  });
  const lookUpOutcome = async () => {
    asked.resolve();
    await interrupted.promise;
    return took("receipt 8");
  };
  await host.serveTools([tool({ name: "skipped", run: unsure, lookUpOutcome })]);
  const { sessionId, handleId } = await sidecar.run(paying("skipped"));
  await asked.promise;
  await sidecar.interrupt({ sessionId, handleId });
  interrupted.resolve();
  await refused.promise;
  await sidecar.wake({ sessionId, handleId, prompt: "Did it go through?" });
  assert.equal((await settled(sidecar, "skipped")).status, "done");
  assert.match(await sidecar.getModelRequest({ sessionId, handleId, task: 2, turn: 1 }), /receipt 8/);
});

test("a lookup's output that is too large for an Answer still settles the call as having taken effect", async () => {
  const errors: unknown[] = [];
  const wordy = tool({ name: "wordy", run: unsure, lookUpOutcome: () => took("x".repeat(8 << 20)) });
  await sidecar.serveTools([wordy], { onError: (error) => errors.push(error) });
  await sidecar.run(paying("wordy"));
  assert.match((await settled(sidecar, "wordy")).text, /^Done: the call took effect, but its output could not/);
  assert.equal(errors.length, 1);
});

test("unknown, a throw and any other value leave the Request open, and it is asked again", async () => {
  const firstReplies = [() => "unknown", () => assert.fail("no database"), () => undefined, () => false];
  firstReplies.push(() => ({ tookEffect: 0 }) as never);
  const asked = new Set<string>();
  const lookUpOutcome = ({ sessionId, labels }: OutcomeQuery) => {
    if (asked.has(sessionId)) return took("at last");
    asked.add(sessionId);
    return firstReplies[Number(labels.reply)]?.() as Outcome;
  };
  const errors: unknown[] = [];
  const onError = (error: unknown) => errors.push(error);
  await sidecar.serveTools([tool({ name: "unclear", run: unsure, lookUpOutcome })], { onError });
  const texts = firstReplies.map(async (_, reply) => {
    await sidecar.run({ ...paying("unclear", `unclear-${reply}`), labels: { reply: String(reply) } });
    return (await settled(sidecar, "unclear", `unclear-${reply}`)).text;
  });
  assert.deepEqual(await Promise.all(texts), Array(5).fill("Done: at last"));
  assert.equal(errors.length, 4);
});

test("with a lookup, an exception or an undeliverable output is looked up, and a ToolError is not", async () => {
  const { queries, lookUpOutcome } = recording(took("found"));
  const tools = [
    tool({ name: "throws", run: () => Promise.reject(new Error("socket hang up")), lookUpOutcome }),
    tool({ name: "huge", run: () => "x".repeat(61 << 20), lookUpOutcome }),
    tool({ name: "refuses", run: () => Promise.reject(new ToolError("no such order")), lookUpOutcome }),
  ];
  await sidecar.serveTools(tools, { onError() {} });
  for (const name of ["throws", "huge"]) {
    await sidecar.run(paying(name));
    assert.equal((await settled(sidecar, name)).text, "Done: found");
  }
  assert.equal((await sidecar.run(paying("refuses"))).toolCalls[0]?.errorCode, ErrorCode.TOOL_FAILED);
  assert.equal(queries.length, 2);
});

test("a lookup is asked only about its own tool, and a host with none opens no watch", async (t) => {
  const calls: string[] = [];
  const host = await relayedHost(t, daemon, { before: (method) => calls.push(method) });
  await host.serveTools([tool({ name: "foreign", run: unsure })]);
  await halt(sidecar, "foreign");
  const { queries, lookUpOutcome } = recording(took("found"));
  await sidecar.serveTools([tool({ name: "own", run: unsure, lookUpOutcome })]);
  await sidecar.run(paying("own"));
  await settled(sidecar, "own");
  assert.deepEqual(
    queries.map((query) => query.sessionId),
    ["own"],
  );
  assert(!calls.includes("watchHandles"));
});

test("a sub-agent's Request, which its parent lists too, is looked up once", async () => {
  const { queries, lookUpOutcome } = recording(took("found"));
  const first = await sidecar.serveTools([tool({ name: "nested", run: unsure })]);
  await sidecar.putAgent({ ...paying("nested").agent, does: "pays" });
  const { pending } = await sidecar.run({ agent: { name: "lead", team: ["nested"] }, prompt: "go", sessionId: "lead" });
  assert.equal(pending?.kind, "outcome");
  await first.close();
  await sidecar.serveTools([tool({ name: "nested", run: unsure, lookUpOutcome })]);
  assert.equal((await settled(sidecar, "lead")).text, "Done: Done: found");
  assert.equal(queries.length, 1);
});

test("at most eight lookups run at once", async () => {
  const release = deferred();
  let [running, most] = [0, 0];
  const lookUpOutcome = async () => {
    most = Math.max(most, ++running);
    await release.promise;
    running--;
    return took("found");
  };
  await sidecar.serveTools([tool({ name: "many", run: unsure, lookUpOutcome })]);
  await halt(sidecar, "many");
  await until(() => running >= 8);
  await sidecar.inspect({ sessionId: "many" });
  release.resolve();
  assert.equal((await settled(sidecar, "many")).text, `Done: ${Array(12).fill("found").join(" | ")}`);
  assert.equal(most, 8);
});

test("more outcomes than a handle lists are all looked up", async () => {
  const { queries, lookUpOutcome } = recording(took("found"));
  await sidecar.serveTools([tool({ name: "forty", run: unsure, lookUpOutcome })]);
  const { text } = await sidecar.run({ ...paying("forty"), waitFor: () => true });
  assert.deepEqual([text.match(/found/g)?.length, queries.length], [40, 40]);
});

test("a Request that somebody else answers first is no error", async (t) => {
  const [errors, refusals]: [unknown[], unknown[]] = [[], []];
  const [asked, answered] = [deferred(), deferred()];
  let watchIsHeld = false;
  const host = await relayedHost(t, daemon, {
    message: (method) => (watchIsHeld && method === "watchHandles" ? 0 : 1),
    after: (method, error) => void (method === "resume" && refusals.push(error)),
  });
  const lookUpOutcome = async () => {
    watchIsHeld = true;
    asked.resolve();
    await answered.promise;
    return took("from the lookup");
  };
  await host.serveTools([tool({ name: "raced", run: unsure, lookUpOutcome })], { onError: (e) => errors.push(e) });
  const id = await halt(sidecar, "raced");
  await asked.promise;
  await sidecar.resume({ sessionId: "raced", answer: { id, ok: true, message: "from a person" } });
  answered.resolve();
  await until(() => refusals[0]);
  assert.equal((await settled(sidecar, "raced")).text, "Done: from a person");
  await host.inspect({ sessionId: "raced" });
  assert.deepEqual([errors, refusals.length], [[], 1]);
});

/** Serves `name` with a lookup, and the probe, until the returned server is closed. */
async function lookingUp(host: Sidecar, name: string, run: () => unknown = unsure) {
  const { queries, lookUpOutcome } = recording({ tookEffect: false });
  const server = await host.serveTools([tool({ name, run, lookUpOutcome, timeoutMs: 300 }), probe]);
  return { queries, server };
}

test("a call is not looked up while the process still runs it, even under a server that has closed", async () => {
  const [started, release] = [deferred(), deferred()];
  const run = async () => {
    started.resolve();
    await release.promise;
    throw new ToolError("stopped");
  };
  const old = await (await daemon.connect()).serveTools([tool({ name: "slow", run })], { drainMs: 0 });
  const halted = halt(sidecar, "slow");
  await started.promise;
  const { queries, server } = await lookingUp(sidecar, "slow");
  assert.equal(await old.close(), false);
  await halted;
  await passProbe("after-slow");
  assert.equal(queries.length, 0);
  release.resolve();
  assert.equal((await settled(sidecar, "slow")).toolCalls[0]?.errorCode, ErrorCode.TOOL_UNAVAILABLE);
  await server.close();
});

test("a call is not looked up while its result is on its way, nor once that has settled it", async (t) => {
  const [started, deliver] = [deferred(), deferred()];
  const host = await relayedHost(t, daemon, {
    before: (_, request) => (request as { sessionId?: string }).sessionId === "undelivered" && deliver.promise,
    message: timeoutAfter(started.promise),
  });
  const { queries } = await lookingUp(host, "undelivered", () => {
    started.resolve();
    return "paid";
  });
  await halt(sidecar, "undelivered");
  await passProbe("during-undelivered");
  deliver.resolve();
  assert.equal((await settled(sidecar, "undelivered")).text, "Done: paid");
  await passProbe("after-undelivered");
  assert.equal(queries.length, 0);
});

test("an invocation that arrives after it was looked up does not run", async (t) => {
  const arrive = deferred();
  const host = await relayedHost(t, daemon, {
    message: async (_, message) => {
      if ((message as ServeToolsResponse).invoke) await arrive.promise;
      return 1;
    },
  });
  let runs = 0;
  await lookingUp(host, "delayed", () => ++runs);
  await sidecar.run(paying("delayed"));
  assert.equal((await settled(sidecar, "delayed")).toolCalls[0]?.errorCode, ErrorCode.TOOL_UNAVAILABLE);
  arrive.resolve();
  await passProbe("after-delayed");
  assert.equal(runs, 0);
});

test("lookups go on after kill -9 of the sidecar, and closing aborts one that is running", async () => {
  let outcome: Outcome | undefined = "unknown";
  let hanging: Promise<unknown> | undefined;
  const lookUpOutcome = async ({ signal }: OutcomeQuery) => {
    if (outcome) return outcome;
    hanging = once(signal, "abort");
    return hanging.then(() => "unknown" as const);
  };
  const server = await sidecar.serveTools([tool({ name: "restarted", run: unsure, lookUpOutcome })]);
  await halt(sidecar, "restarted");
  await daemon.kill();
  outcome = took("found");
  daemon.start();
  assert.equal((await settled(sidecar, "restarted")).text, "Done: found");

  outcome = undefined;
  await until(
    async () => (await collect(sidecar.listTools())).find(({ name }) => name === "restarted")?.connectedHosts,
  );
  await halt(sidecar, "restarted", "after-restart");
  await until(() => hanging !== undefined);
  await server.close();
  await hanging;
});
