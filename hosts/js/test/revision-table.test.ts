import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { test } from "node:test";
import * as v1 from "toolnexus-sidecar/v1";

// The package does not export these modules, so they are found beside its entry point.
const internal = (path: string) => import(new URL(path, import.meta.resolve("toolnexus-sidecar")).href);
const { ENUM_VALUES, MESSAGE_FIELDS }: typeof import("../dist/gen/requests.js") = await internal("gen/requests.js");
const { ADDED_IN }: typeof import("../dist/added-in.js") = await internal("added-in.js");
const { requirementOf }: typeof import("../dist/revision.js") = await internal("revision.js");

/** The SHA-256 of the sorted names of all that a request could hold in the first release. It never changes. */
const RELEASED_NAMES_DIGEST = "37428ffe89fe9bb4a7740b55e19353e2bbbc92ca1b9807b71e69f0ea355d6f4d";
/** The same for the members of the types that revision 1 lists whole. It is fixed once that revision is released. */
const REVISION_1_NAMES_DIGEST = "9cefb17eb4d0df67197b2d872d4b16a2b6cead9e8ce3b4f343513a8ceba61b14";

test("every request field and enum value is released or has a revision", () => {
  const members = [
    ...Object.entries(MESSAGE_FIELDS).flatMap(([type, all]) =>
      all.map(({ name }) => ({ type, name: `${type}.${name}` })),
    ),
    ...Object.entries(ENUM_VALUES).flatMap(([type, all]) => all.map((name) => ({ type, name }))),
  ];
  const names = members.flatMap(({ type, name }) => [type, name]);
  assert.deepEqual(
    [...ADDED_IN].filter(([name, revision]) => !names.includes(name) || revision < 1),
    [],
  );
  const digestOf = (revision: number) => {
    const unlisted = members.filter(({ type, name }) => !ADDED_IN.has(name) && (ADDED_IN.get(type) ?? 0) === revision);
    const sorted = unlisted.map(({ name }) => name).sort();
    return createHash("sha256").update(sorted.join("\n")).digest("hex");
  };
  const advice = "a request field or enum value is new: add it to ADDED_IN";
  assert.equal(digestOf(0), RELEASED_NAMES_DIGEST, advice);
  assert.equal(digestOf(1), REVISION_1_NAMES_DIGEST, advice);
});

test("one line covers an addition wherever it is nested", (t) => {
  const additions = { "Tool.idempotent": 2, IF_BUSY_QUEUE: 3, HANDLE_STATE_CLOSED: 4, "RunRequest.answer": 5 };
  for (const [name, revision] of Object.entries(additions)) {
    ADDED_IN.set(name, revision);
    t.after(() => ADDED_IN.delete(name));
  }
  const serving = (...tools: Partial<v1.Tool>[]) =>
    requirementOf(v1.ToolServiceService.serveTools.path, v1.ServeToolsRequest.create({ tools }));
  const running = (fields: Partial<v1.RunRequest>) =>
    requirementOf(v1.RunServiceService.run.path, v1.RunRequest.create(fields));
  const listing = v1.ListHandlesRequest.create({ filter: { states: [v1.HandleState.IDLE, v1.HandleState.CLOSED] } });

  assert.equal(serving({ name: "a" }), undefined);
  assert.deepEqual(serving({}, { idempotent: true }), { revision: 2, field: "tools.idempotent" });
  assert.deepEqual(running({ model: "a", ifBusy: v1.IfBusy.REJECT }), { revision: 1, field: "model" });
  assert.deepEqual(running({ model: "a", ifBusy: v1.IfBusy.QUEUE }), { revision: 3, field: "ifBusy" });
  assert.deepEqual(requirementOf(v1.WatchServiceService.listHandles.path, listing), {
    revision: 4,
    field: "filter.states",
  });
  assert.deepEqual(running({ answer: v1.Answer.create() }), { revision: 5, field: "answer" });
});

test("a broken stream needs no revision", () => {
  const request = v1.ServeToolsRequest.create({ brokenStream: { streamId: "a", invocationsRead: 1 } });
  assert.equal(requirementOf(v1.ToolServiceService.serveTools.path, request), undefined);
});

test("a listing's total needs revision 1, and the token's name in an Answer needs none", () => {
  const listing = v1.ListHandlesRequest.create({ includeTotal: true });
  const resuming = v1.ResumeRequest.create({ answer: { id: "a", ok: true, tokenName: "finance-desk" } });
  const { listHandles } = v1.WatchServiceService;
  assert.deepEqual(requirementOf(listHandles.path, listing), { revision: 1, field: "includeTotal" });
  assert.equal(requirementOf(v1.RuntimeServiceService.resume.path, resuming), undefined);
});

interface Codec<T> {
  encode(message: T): { finish(): Uint8Array };
  decode(bytes: Uint8Array): T;
  create(message: NoInfer<T>): T;
}

test("a raw request that was written in full for the first release sets no later field", () => {
  const shared = { sessionId: "s", prompt: "hi", ifBusy: v1.IfBusy.QUEUE, idempotencyKey: "", context: {} };
  const run: v1.RunRequest = { ...shared, labels: {}, timeoutMs: 0, detach: false, newHandle: false };
  const wake: v1.WakeRequest = { ...shared, handleId: "h" };
  const result: v1.ToolResult = { output: "ok", metadataJson: "", errorKind: "" };
  const watch: v1.WatchRequest = {
    sessionId: "s",
    handleId: "",
    afterSequence: 0,
    includeDeltas: true,
    sessionUid: "",
  };
  const arrivesAsWritten = <T>(type: Codec<T>, released: T) =>
    assert.deepEqual(type.decode(type.encode(released).finish()), type.create(released));
  arrivesAsWritten<v1.StreamRunRequest>(v1.StreamRunRequest, { run });
  arrivesAsWritten(v1.WakeRequest, wake);
  arrivesAsWritten(v1.ToolResult, result);
  arrivesAsWritten(v1.WatchRequest, watch);
  const filter: v1.HandleFilter = { sessionId: "s", agent: "", states: [], labels: {} };
  arrivesAsWritten<v1.ListHandlesRequest>(v1.ListHandlesRequest, { filter, pageSize: 0, pageToken: "" });
  arrivesAsWritten<v1.Answer>(v1.Answer, { id: "a", ok: true, dataJson: "", reason: "", actor: "" });
});
