import assert from "node:assert/strict";
import { after, test } from "node:test";
import { status } from "@grpc/grpc-js";
import { ErrorCode, type Event, type Sidecar, tool } from "toolnexus-sidecar";
import { cable } from "./cable.js";
import { collect, Daemon, deferred, scripted, until } from "./daemon.js";
import { tap, tapped } from "./tap.js";

delete process.env.TOOLNEXUS_CARRIER;
const POEM = "größer als 世界 🌍 ist nichts, was man sich denken kann";
const daemon = new Daemon({
  ...scripted(
    { when: { agent: "payer", turn: 1 }, calls: [1, 2].map((n) => ({ name: "pay", args: { n } })) },
    { when: { agent: "payer" }, say: POEM, word_ms: 30 },
    { when: { agent: "slow" }, say: "late", delay_ms: 600_000 },
  ),
  agents: { slow: {} },
  limits: { host_grace_ms: 60_000 },
}).start();
after(() => daemon.stop());
const sidecar = await daemon.connect();
const prompt = "go";
const RUNS = 5;

/** Streams and watches several runs on one stream, which breaks once under their tools and once under their replies. */
async function survives(host: Sidecar, breakStream: () => unknown): Promise<void> {
  const invoked: string[] = [];
  const release = deferred();
  const pay = tool<{ n: number }>({
    name: "pay",
    async run({ n }, { id }) {
      invoked.push(id);
      await release.promise;
      return `paid ${n}`;
    },
  });
  const server = await host.serveTools([pay]);
  let deltas = 0;
  const converse = async (): Promise<void> => {
    const sessionId = await host.createSession();
    const watched = collect(host.watch({ sessionId, includeDeltas: true }));
    const stream = host.stream({ agent: { name: "payer", tools: ["pay"] }, prompt, sessionId });
    const streamed: Event[] = [];
    for await (const event of stream) {
      streamed.push(event);
      if (event.textDelta && ++deltas === RUNS) await breakStream();
    }
    const { text, toolCalls } = await stream.result();
    assert.deepEqual([text, toolCalls.map((call) => call.result?.output)], [POEM, ["paid 1", "paid 2"]]);
    await host.closeHandle({ sessionId });
    const stored = await collect(sidecar.watch({ sessionId }));
    assert.deepEqual(withoutDeltas(await watched), stored);
    const from = stored.findIndex((event) => event.sequence === streamed[0]?.sequence);
    const ofRun = withoutDeltas(streamed);
    assert.deepEqual(ofRun, stored.slice(from, from + ofRun.length));
    assert.equal(ofRun.filter((event) => event.taskStarted || event.taskSettled).length, 2);
    assert.deepEqual([shownText(streamed), shownText(await watched)], [POEM, POEM]);
  };
  const conversations = Promise.all(Array.from({ length: RUNS }, converse));
  await until(() => invoked.length === 2 * RUNS);
  release.resolve();
  await breakStream();
  await conversations;
  assert.deepEqual([invoked.length, new Set(invoked).size], [2 * RUNS, 2 * RUNS]);
  assert.equal(await server.close(), true);
}

function withoutDeltas(events: Event[]): Event[] {
  return events.filter((event) => event.sequence);
}

function shownText(events: Event[]): string {
  return events.reduce((text, event) => (event.modelRetried ? "" : text + (event.textDelta?.text ?? "")), "");
}

test("a stream that a proxy cuts loses and repeats nothing, and a new one takes over", async (t) => {
  const [host, seen] = await tapped(t, daemon);
  await survives(host, () => seen.streams.at(-1)?.emit("error", { code: status.UNAVAILABLE, details: "cut" }));
  assert.deepEqual([seen.streams.length, seen.plain], [3, []]);
});

test("a stream that fails with another status loses and repeats nothing, and plain RPCs take over", async (t) => {
  const [host, seen] = await tapped(t, daemon);
  await survives(host, () => seen.streams.at(-1)?.emit("error", { code: status.INVALID_ARGUMENT, details: "no" }));
  assert.equal(seen.streams.length, 1);
  assert(seen.plain.includes("streamRun"));
});

test("a connection that is cut loses and repeats nothing", async (t) => {
  const { address, pull } = await cable(t, daemon);
  await survives(await daemon.connect({ address }), pull);
});

test("kill -9 loses and repeats nothing", async () => {
  await survives(await daemon.connect(), () => daemon.kill().then(daemon.start));
});

test("a call that is not safe to repeat sees a broken stream as UNAVAILABLE", async (t) => {
  const { sessionId, id: handleId } = await sidecar.spawn({ agent: "slow" });
  const [host, seen] = await tapped(t, daemon, { before: (method) => method === "interrupt" && deferred().promise });
  const failed = assert.rejects(host.interrupt({ sessionId, handleId }), { code: ErrorCode.UNAVAILABLE });
  await until(() => seen.carried.length);
  seen.streams[0]?.end();
  await failed;
  assert.deepEqual([seen.carried, seen.plain], [["interrupt"], []]);
});

test("new calls leave a server that is draining, whose stream ends after its last call", async (t) => {
  const [host, draining] = await tapped(t, daemon);
  const { sessionId, id: handleId } = await sidecar.spawn({ agent: "slow" });
  await sidecar.wake({ sessionId, handleId, prompt });
  const waiting = host.wait({ sessionId, handleId });
  await until(() => draining.carried.length);
  draining.drain();
  const next = await tap(t, daemon, {}, draining.address);
  await until(() => host.inspect({ sessionId }).then(() => next.carried.length));
  await host.interrupt({ sessionId, handleId });
  assert.equal((await waiting).status, "interrupted");
  assert(!next.carried.includes("wait"));
  await until(() => draining.streams[0]?.cancelled);
});
