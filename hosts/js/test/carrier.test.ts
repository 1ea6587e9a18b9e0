import assert from "node:assert/strict";
import { execFile, execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
import { promisify } from "node:util";
import type { ServiceError } from "@grpc/grpc-js";
import { ErrorCode, type Event, type Sidecar, SidecarError, tool } from "toolnexus-sidecar";
import { WatchResponse } from "toolnexus-sidecar/v1";
import { calling, collect, Daemon, deferred, freeAddress, scripted, until } from "./daemon.js";
import { tapped, withCarrier } from "./tap.js";

delete process.env.TOOLNEXUS_CARRIER;
const unhurried = { when: { agent: "unhurried" }, say: "late", delay_ms: 100 };
const daemon = new Daemon({
  ...scripted(
    calling("trio", {}, {}, {}),
    calling("waits"),
    unhurried,
    { when: { agent: "echo" }, say: "{prompt}" },
    { when: { agent: "slow" }, say: "late", delay_ms: 600_000 },
  ),
  agents: { echo: {}, slow: {} },
}).start();
after(() => daemon.stop());
const sidecar = await daemon.connect();
const prompt = "go";

test("one stream carries runs, watches, tools, results and verbs, with no check of the revision", async (t) => {
  const [host, seen] = await tapped(t, daemon);
  assert.equal(seen.streams.length, 0);
  const server = await host.serveTools([tool({ name: "trio", version: "2", run: () => "ok" })]);
  const { sessionId, text } = await host.run({ agent: { name: "trio", tools: ["trio"] }, prompt, model: "default" });
  assert.equal(text, "Done: ok | ok | ok");
  assert.equal((await host.stream({ agent: "echo", prompt, includeDrafts: true }).result()).text, prompt);
  await host.closeHandle({ sessionId });
  assert((await collect(host.watch({ sessionId }))).length > 0);
  await server.close();
  const calls = ["serveTools", "run", "completeToolCalls", "streamRun", "closeHandle", "watch", "drainTools"];
  assert.deepEqual([seen.streams.length, seen.carried, seen.plain], [1, calls, []]);
});

test("calls of one tick go in one message, whether the stream is opening or open", async (t) => {
  const [host, seen] = await tapped(t, daemon);
  const prompts = Array.from({ length: 20 }, (_, index) => `prompt ${index}`);
  const texts = () => Promise.all(prompts.map(async (prompt) => (await host.run({ agent: "echo", prompt })).text));
  assert.deepEqual([await texts(), await texts()], [prompts, prompts]);
  assert.deepEqual([seen.streams.length, ...seen.writes.map((frames) => frames.length)], [1, 20, 20]);
});

test("a burst of large requests is split into messages of about a mebibyte", async (t) => {
  const [host, seen] = await tapped(t, daemon);
  const soul = "x".repeat(200_000);
  await Promise.all(Array.from({ length: 8 }, () => host.putAgent({ name: "wordy", soul })));
  assert.deepEqual(
    seen.writes.map((frames) => frames.length),
    [6, 2],
  );
});

test("a large request and the downloads are plain RPCs", async (t) => {
  const [host, seen] = await tapped(t, daemon);
  const data = Buffer.alloc(300_000, "a");
  const attachments = [{ mediaType: "text/plain", data }];
  const { sessionId, handleId, task } = await host.run({ agent: "echo", prompt, attachments });
  const [entry] = await collect(host.transcript({ sessionId, handleId }));
  const digest = entry?.input?.attachments?.[0]?.digest ?? "";
  assert.deepEqual(await host.getAttachment({ sessionId, digest }), data);
  await host.getModelRequest({ sessionId, handleId, task });
  assert.deepEqual(seen.carried, ["getTranscript"]);
  assert.deepEqual(
    seen.plain,
    ["run", "getAttachment", "getModelRequest"].flatMap((method) => ["getVocabulary", method]),
  );
});

test("an abort or a timeout ends its own call, and leaves the others on the stream", async (t) => {
  const [host, seen] = await tapped(t, daemon);
  const [started, release] = [deferred(), deferred<string>()];
  const run = () => {
    started.resolve();
    return release.promise;
  };
  await host.serveTools([tool({ name: "waits", run })]);
  const survivor = host.stream({ agent: { name: "waits", tools: ["waits"] }, prompt }).result();
  await started.promise;

  const stop = new AbortController();
  const { signal } = stop;
  const at = { sessionId: "aborted", handleId: "root/slow.1" };
  const unwanted = { message: "no longer wanted" };
  const aborted = assert.rejects(host.run({ agent: "slow", prompt, sessionId: at.sessionId, signal }), unwanted);
  await until(async () => (await sidecar.inspect(at).catch(() => undefined))?.state === "running");
  await assert.rejects(host.wait({ ...at, signal: AbortSignal.timeout(50) }), { name: "TimeoutError" });
  await until(() => seen.writes.flat().some((frame) => frame.cancel));
  await assert.rejects(host.run({ agent: "slow", prompt, timeoutMs: 50 }), { code: ErrorCode.RUN_TIMEOUT });
  stop.abort(new Error(unwanted.message));
  await aborted;
  assert.equal((await sidecar.inspect(at)).lastStatus, "interrupted");

  release.resolve("ok");
  assert.equal((await survivor).text, "Done: ok");
  const longLived = seen.carried.filter((method) => method === "serveTools" || method === "streamRun");
  assert.deepEqual([seen.streams.length, longLived], [1, ["serveTools", "streamRun"]]);
});

test("a reader that stops delays no other, is sent only a window, and later gets everything", async (t) => {
  let sentBytes = 0;
  const [host, seen] = await tapped(t, daemon, {
    message(method, message) {
      if (method === "watch") sentBytes += WatchResponse.encode(message as WatchResponse).finish().length;
      return 1;
    },
  });
  const sessionId = await host.createSession();
  await host.run({ agent: "echo", prompt, sessionId });
  const stalled = host.watch({ sessionId });
  const first: Event = (await stalled.next()).value;
  const watchCall = seen.writes.flat().find((frame) => frame.start?.method.endsWith("/Watch"))?.call;

  const long = "x".repeat(50_000);
  for (let turn = 0; turn < 20; turn++) {
    assert.equal((await host.stream({ agent: "echo", prompt: long, sessionId }).result()).text, long);
  }
  await host.closeHandle({ sessionId });
  const credits = () => seen.writes.flat().filter((frame) => frame.call === watchCall && frame.credit);
  const whileStalled = sentBytes;
  assert.deepEqual(credits(), []);

  assert.deepEqual([first, ...(await collect(stalled))], await collect(sidecar.watch({ sessionId })));
  assert(whileStalled < sentBytes / 2, `${whileStalled} of ${sentBytes} bytes came before they were read`);
  assert(credits().length > 0);
  assert.equal(seen.carried.filter((method) => method === "watch").length, 1);
});

test("errors are the same on both carriers", async (t) => {
  const tokens = ["control", "watch"].map((scope) => ({ token: `${scope}-token-0123456789`, scopes: [scope] }));
  const guarded = new Daemon({ ...scripted(), auth: { tokens } }).start();
  t.after(() => guarded.stop());
  const describe = (error: unknown) => {
    assert(error instanceof SidecarError);
    const { code, details, message, metadata } = error.cause as ServiceError;
    return {
      ...error,
      message: error.message,
      cause: [code, details, message, metadata.get("grpc-status-details-bin").length],
    };
  };
  const errorsOn = async (carrier: string) => {
    const as = (scope: string) => withCarrier(carrier, () => guarded.connect({ token: `${scope}-token-0123456789` }));
    const [host, watcher]: [Sidecar, Sidecar] = [await as("control"), await as("watch")];
    const calls = [
      host.run({ agent: "größer 100% 🌍", prompt, sessionId: "s" }),
      host.stream({ agent: "nobody", prompt, sessionId: "s" }).result(),
      host.inspect({ sessionId: "missing", handleId: "root/a.1" }),
      host.watch({ sessionId: "missing" }).next(),
      host.putAgent({ name: "a", budget: { maxTurns: -1 } }),
      host.serveTools([tool({ name: "task", run: () => "" })]),
      watcher.run({ prompt, sessionId: "s" }),
      watcher.stream({ prompt, sessionId: "s" }).result(),
    ];
    return Promise.all(calls.map((call) => call.then(() => assert.fail("it succeeded"), describe)));
  };
  const carried = await errorsOn("stream");
  assert.deepEqual(carried, await errorsOn("rpc"));
  const { NOT_FOUND, INVALID_REQUEST, FORBIDDEN } = ErrorCode;
  for (const code of [NOT_FOUND, INVALID_REQUEST, FORBIDDEN]) assert(carried.some((error) => error.code === code));
  assert.equal(carried[2]?.sessionId, "missing");
});

test("closing fails carried calls as CLOSED, and ends the stream", async (t) => {
  const [host, seen] = await tapped(t, daemon);
  const calls = [host.run({ agent: "slow", prompt }), collect(host.watchHandles())];
  const failed = calls.map((call) => assert.rejects(call, { code: ErrorCode.CLOSED }));
  await until(() => seen.carried.length === 2);
  await host.close();
  await Promise.all(failed);
  await until(() => seen.streams[0]?.cancelled);
});

async function leavingHost(...args: string[]): Promise<void> {
  const running = promisify(execFile)(process.execPath, ["build/test/leaving-host.js", ...args], { timeout: 60_000 });
  assert.equal((await running).stdout, "late\nlate\nlate\nleft\n");
}

test("a host that never closes lives for as long as it has a call, and then exits", async (t) => {
  await leavingHost(daemon.address);
  const [, seen] = await tapped(t, daemon);
  await leavingHost(seen.address);
  assert.deepEqual([seen.streams.length, seen.carried], [1, ["run", "streamRun", "watchHandles"]]);
});

test("such a host also exits over TLS", async (t) => {
  const secure = new Daemon({ ...scripted(unhurried), tls: { cert: "server.pem", key: "server.key" } });
  t.after(() => secure.stop());
  const command = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=server";
  const rest = "-addext subjectAltName=DNS:server.test -keyout server.key -out server.pem";
  execFileSync("openssl", `${command} ${rest}`.split(" "), { cwd: secure.folder, stdio: "pipe" });
  secure.address = await freeAddress();
  await leavingHost(secure.start().address, readFileSync(join(secure.folder, "server.pem"), "utf8"));
});
