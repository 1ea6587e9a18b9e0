import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { json } from "node:stream/consumers";
import { after, test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { ErrorCode, type HandleFilter, tool } from "toolnexus-sidecar";
import type { RunRequest } from "toolnexus-sidecar/v1";
import { calling, collect, Daemon, scripted, until } from "./daemon.js";
import { relay } from "./relay.js";

/** The endpoint takes this long, so that a reply has a duration. */
const LATENCY_MS = 10;
const REPLY = {
  choices: [{ finish_reason: "stop", message: { content: "42", reasoning_content: "six sevens" } }],
  usage: {
    prompt_tokens: 100,
    prompt_tokens_details: { cache_write_tokens: 60 },
    completion_tokens: 20,
    completion_tokens_details: { reasoning_tokens: 15 },
  },
};

let lastBody: unknown;
let lastAsked: unknown[] = [];
const endpoint = createServer(async (request, response) => {
  const body = (await json(request)) as Record<string, unknown>;
  lastBody = body;
  lastAsked = [body.model, body.temperature, body.max_tokens, body.reasoning_effort];
  await setTimeout(LATENCY_MS);
  const status = body.model === "down-model" ? 503 : 200;
  response.writeHead(status, { "content-type": "application/json", "x-request-id": "req-7" });
  response.end(JSON.stringify(status === 200 ? REPLY : {}));
}).listen(0, "127.0.0.1");
await once(endpoint, "listening");

const served = {
  style: "openai",
  base_url: `http://127.0.0.1:${(endpoint.address() as AddressInfo).port}`,
  stream: false,
};
const daemon = new Daemon({
  models: {
    ...scripted(calling("refund"), { when: { agent: "mute" }, say: "" }).models,
    fast: { ...served, model: "fast-model" },
    strong: { ...served, model: "strong-model" },
    down: { ...served, model: "down-model", retries: 1, retry_base_ms: 600_000 },
  },
}).start();
after(() => daemon.stop().finally(() => endpoint.close()));
const sidecar = await daemon.connect();
const prompt = "go";

test("models and settings reach the endpoint, and a run's are for that run alone", async () => {
  const agent = { name: "tuned", model: "fast", settings: { temperature: 0.5, maxOutputTokens: 300 } };
  await sidecar.putAgent(agent);
  const choice = { model: "strong", settings: { temperature: 0, reasoningEffort: "high" } };

  const { sessionId } = await sidecar.run({ agent: "tuned", prompt, ...choice });
  assert.deepEqual(lastAsked, ["strong-model", 0, 300, "high"]);
  await sidecar.run({ agent: "tuned", prompt, sessionId });
  assert.deepEqual(lastAsked, ["fast-model", 0.5, 300, undefined]);
  await sidecar.stream({ agent, prompt, ...choice }).result();
  assert.deepEqual(lastAsked, ["strong-model", 0, 300, "high"]);
});

test("a misspelt setting is refused", async () => {
  await assert.rejects(sidecar.run({ prompt, settings: { maxTokens: 5 } as never }), { field: "settings.maxTokens" });
});

test("results, events and handles say what the model did", async () => {
  const stream = sidecar.stream({ prompt, model: "strong" });
  const [reply] = (await collect(stream)).flatMap((event) => event.modelReplied ?? []);
  const { usage, sessionId, handleId } = await stream.result();
  assert.deepEqual([usage.cacheWriteTokens, usage.reasoningTokens], [60, 15]);
  assert.deepEqual([reply?.reasoning, reply?.providerRequestId], ["six sevens", "req-7"]);
  assert(reply && reply.durationMs >= LATENCY_MS / 2);
  assert.equal((await sidecar.inspect({ sessionId, handleId })).model, "strong");
});

test("getModelRequest gives what the endpoint was sent, over several pieces", async () => {
  const long = "世界".repeat(150_000);
  const { sessionId, handleId } = await sidecar.run({ prompt: long, model: "fast" });
  const { task } = await sidecar.run({ prompt: long, model: "fast", sessionId });
  assert.deepEqual(JSON.parse(await sidecar.getModelRequest({ sessionId, handleId, task })), lastBody);
  await assert.rejects(sidecar.getModelRequest({ sessionId, handleId, task: 9 }), { code: ErrorCode.NOT_FOUND });
});

test("compaction shows as an event and as a summary in the transcript", async () => {
  const agent = { name: "brief", compaction: { atTokens: 2000, keepTokens: 100, model: "fast" } };
  const at = { sessionId: "compacted", handleId: "root/brief.1" };
  const summaries: string[] = [];
  for (let message = 0; message < 4; message++) {
    const events = await collect(sidecar.stream({ agent, sessionId: at.sessionId, prompt: "word ".repeat(800) }));
    summaries.push(...events.flatMap((event) => event.compacted?.text ?? []));
  }
  assert.equal(summaries[0], "42");
  assert.deepEqual(
    (await collect(sidecar.transcript(at))).flatMap((entry) => entry.summary?.text ?? []),
    summaries,
  );
});

test("a handle says that it waits to retry", async () => {
  await sidecar.putAgent({ name: "unlucky", model: "down" });
  const { sessionId, id: handleId } = await sidecar.spawn({ agent: "unlucky" });
  await sidecar.wake({ sessionId, handleId, prompt });
  const waitingOn = async () => (await sidecar.inspect({ sessionId, handleId })).waitingOn;
  await until(async () => (await waitingOn()).includes("WAITING_ON_RETRY"));
  assert.deepEqual(await waitingOn(), ["WAITING_ON_MODEL", "WAITING_ON_RETRY"]);
});

test("handles are listed by how their latest task ended, and by when they changed", async () => {
  await sidecar.putAgent({ name: "stopped", model: "down" });
  const { sessionId, id: handleId } = await sidecar.spawn({ agent: "stopped" });
  const { task } = await sidecar.wake({ sessionId, handleId, prompt });
  await sidecar.interrupt({ sessionId, handleId, task });
  const listed = async (filter: HandleFilter) =>
    (await collect(sidecar.listHandles({ sessionId, ...filter }))).map(({ id }) => id);
  assert.deepEqual(await listed({ lastStatuses: ["done", "interrupted"], updatedAfter: new Date(1) }), [handleId]);
  assert.deepEqual(await listed({ lastStatuses: ["done"] }), []);
  assert.deepEqual(await listed({ updatedAfter: new Date("2999-01-01") }), []);
  await assert.rejects(listed({ lastStatuses: ["failed" as never] }), { field: "lastStatuses" });
});

test("an answer carries a model and settings only where the caller gives them", async (t) => {
  await sidecar.serveTools([tool({ name: "refund", run: () => "paid" })]);
  const sent: RunRequest[] = [];
  const tap = await relay(daemon, {
    before: (method, request) => method === "run" && sent.push(request as RunRequest),
  });
  t.after(tap.close);
  const tapped = await daemon.connect({ address: tap.address });
  const agent = { name: "refund", tools: ["refund"], requireApproval: ["refund"] };
  const choice = { model: "default", settings: { reasoningEffort: "low" } };

  assert.equal((await tapped.run({ agent, prompt, ...choice, waitFor: () => true })).text, "Done: paid");
  assert.deepEqual(
    sent.map(({ model, settings }) => [model, settings?.reasoningEffort]),
    [
      ["default", "low"],
      ["", undefined],
    ],
  );

  const { sessionId, pending } = await sidecar.run({ agent, prompt, ...choice });
  assert(pending);
  const answering = { sessionId, answer: { id: pending.id, ok: true } };
  await assert.rejects(sidecar.run({ ...answering, model: "strong" }), { code: ErrorCode.CONFLICT });
  assert.equal((await sidecar.run({ ...answering, ...choice })).text, "Done: paid");
});

test("a model that says nothing is reported as NO_ANSWER", async () => {
  const { status, limit, failure } = await sidecar.run({ agent: { name: "mute" }, prompt });
  assert.deepEqual([status, limit, failure?.code], ["incomplete", "completion", ErrorCode.NO_ANSWER]);
});
