// The recipes of docs/conversations.md.
import { connect, IfBusy, tool } from "toolnexus-sidecar";

const sidecar = await connect();
await sidecar.putAgent({ name: "clerk" });
await sidecar.putAgent({ name: "billing" });
await sidecar.putAgent({ name: "analyst", tools: ["start_report"] });
const png = Buffer.from("a screenshot");

const labels = { customer: "grace" };
const screenshot = { mediaType: "image/png", name: "error.png", data: png };
const first = await sidecar.run({
  sessionId: "chat-1",
  labels,
  agent: "clerk",
  prompt: "What is this error?",
  attachments: [screenshot],
});
const chat = { sessionId: first.sessionId, handleId: first.handleId };
const last = await sidecar.run({ ...chat, prompt: "How do I fix it?" });

await sidecar.updateSession({ sessionId: chat.sessionId, setLabels: { title: "An error" } });
for await (const session of sidecar.listSessions({ labels })) console.log(session.id, session.labels.title);

function sendInPlaceOf(task: number, prompt: string) {
  const fork = { handleId: chat.handleId, beforeTask: task };
  return sidecar.run({ sessionId: chat.sessionId, agent: "clerk", history: { fork }, prompt });
}
const regenerated = await sendInPlaceOf(last.task, "How do I fix it?");
const edited = await sendInPlaceOf(last.task, "Who can fix it?");
console.log(regenerated.handleId, edited.text);

const steered = await sidecar.run({ ...chat, prompt: "I am on Linux", ifBusy: IfBusy.STEER });
console.log(steered.text);

const handedOver = await sidecar.run({
  sessionId: chat.sessionId,
  agent: "billing",
  history: { fork: { handleId: chat.handleId } },
  prompt: "The customer was handed to you. Greet them.",
});
await sidecar.closeHandle(chat);
console.log(handedOver.handleId);

// This stands in for the app's own durable queue.
type Job = { id: string; sessionId: string; handleId: string };
const jobs: Job[] = [];
const enqueue = async (job: Job) => jobs.push(job);

const startReport = tool({
  name: "start_report",
  idempotent: true,
  async run(_, { id, sessionId, handleId }) {
    await enqueue({ id, sessionId, handleId });
    return "Started. You will be told when it is ready.";
  },
});

function onJobDone({ id, sessionId, handleId }: Job, result: string) {
  const prompt = `The report is ready: ${result}`;
  return sidecar.wake({ sessionId, handleId, prompt, ifBusy: IfBusy.STEER, idempotencyKey: id });
}

await sidecar.serveTools([startReport]);
console.log((await sidecar.run({ agent: "analyst", prompt: "Make the yearly report" })).text);
for (const job of jobs) {
  const { task } = await onJobDone(job, "sales are up");
  console.log((await sidecar.wait({ sessionId: job.sessionId, handleId: job.handleId, task })).text);
}
await sidecar.close();
