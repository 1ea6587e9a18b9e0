// The routes under /chats. A chat is a session, and all of its state is in the sidecar: the page is drawn from the
// session's events, so a reload, a second tab or a restart of either process shows the same chat.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { Router } from "express";
import { ErrorCode, IfBusy, type Sidecar, SidecarError } from "toolnexus-sidecar";
import { z } from "zod";
import { Branch, FIRST_HANDLE } from "./branch.js";
import { sessionOf, visitorOf } from "./visitor.js";

// SVG is not among them, since it can hold scripts.
const ImageType = z.enum(["image/png", "image/jpeg", "image/gif", "image/webp"]);
const Upload = z.object({ name: z.string(), mediaType: ImageType, data: z.base64().transform(fromBase64) });
const Stored = z.object({ name: z.string(), digest: z.string() });
const Place = z.object({ handleId: z.string(), task: z.int().positive() });
const Prompt = z.string().min(1);

function fromBase64(text: string): Buffer {
  return Buffer.from(text, "base64");
}

export function chatRoutes(sidecar: Sidecar): Router {
  const routes = Router();
  const branchOf = async (sessionId: string) => new Branch((await sidecar.inspect({ sessionId })).labels);

  routes.get("/", async (request, response) => {
    const chats = [];
    for await (const { labels } of sidecar.listSessions({ labels: { visitor: visitorOf(request) } })) {
      if (labels.chat) chats.push({ chat: labels.chat, title: labels.title ?? "Untitled" });
    }
    response.json(chats);
  });

  routes.post("/", async (request, response) => {
    const chat = randomUUID();
    const labels = { visitor: visitorOf(request), chat, handle: FIRST_HANDLE };
    await sidecar.spawn({ sessionId: sessionOf(request, chat), agent: "support", labels });
    response.json({ chat });
  });

  routes.delete("/:chat", async (request, response) => {
    await sidecar.deleteSession({ sessionId: sessionOf(request) });
    response.json({});
  });

  routes.get("/:chat/events", async (request, response) => {
    const sessionId = sessionOf(request);
    const gone = new AbortController();
    const { signal } = gone;
    response.on("close", () => gone.abort());
    const branch = await branchOf(sessionId);
    response.writeHead(200, { "content-type": "text/event-stream", "cache-control": "no-store" });
    for await (const event of sidecar.watch({ sessionId, includeDeltas: true, signal })) {
      if (!branch.shows(event)) continue;
      if (!response.write(`data: ${JSON.stringify(event)}\n\n`)) await once(response, "drain", { signal });
      // A fork closes the handle that it replaces, which is how every open tab learns of it.
      const closed = event.handleId === branch.handleId && event.stateChanged?.current === "closed";
      if (closed && (await branchOf(sessionId)).handleId !== branch.handleId) {
        response.write("event: forked\ndata:\n\n");
        break;
      }
    }
    response.end();
  });

  routes.post("/:chat/messages", async (request, response) => {
    const message = z.object({ prompt: Prompt, attachments: z.array(Upload) }).parse(request.body);
    const sessionId = sessionOf(request);
    const { labels } = await sidecar.inspect({ sessionId });
    // While the agent is at work, the message joins its task. Otherwise it starts the next one.
    await sidecar.wake({ sessionId, handleId: labels.handle, ...message, ifBusy: IfBusy.STEER });
    if (!labels.title) {
      const title = [...message.prompt].slice(0, 60).join("");
      await sidecar.updateSession({ sessionId, setLabels: { title } });
    }
    response.json({});
  });

  // Replaces a message and all that follows it. Regenerating is an edit that changes nothing.
  routes.post("/:chat/edits", async (request, response) => {
    const place = Place.parse(request.body);
    const message = z.object({ prompt: Prompt, attachments: z.array(Stored) }).parse(request.body);
    const sessionId = sessionOf(request);
    const branch = await branchOf(sessionId);
    if (!branch.shows(place)) throw new SidecarError(ErrorCode.CONFLICT, "That message has been replaced.");
    const history = { fork: { handleId: place.handleId, beforeTask: place.task } };
    // With these keys, a double click makes one fork and one reply.
    const idempotencyKey = `leave ${branch.handleId} at ${place.handleId} ${place.task}`;
    const { id: handleId } = await sidecar.spawn({ sessionId, agent: "support", history, idempotencyKey });
    await sidecar.wake({ sessionId, handleId, ...message, idempotencyKey: `start ${handleId}` });
    await sidecar.updateSession({ sessionId, setLabels: branch.labelsOfFork(place, handleId) });
    await sidecar.closeHandle({ sessionId, handleId: branch.handleId, force: true });
    response.json({});
  });

  routes.get("/:chat/images/:digest", async (request, response) => {
    const type = ImageType.parse(request.query.type);
    const data = await sidecar.getAttachment({ sessionId: sessionOf(request), digest: request.params.digest });
    // Whatever the file really holds, a browser may only try to show it as an image.
    response.set({ "content-security-policy": "default-src 'none'; sandbox", "cache-control": "private, no-cache" });
    response.type(type).send(data);
  });

  routes.post("/:chat/answers", async (request, response) => {
    const { id, ok } = z.object({ id: z.string(), ok: z.boolean() }).parse(request.body);
    const answer = { id, ok, reason: ok ? "" : "declined", actor: "browser" };
    await sidecar.resume({ sessionId: sessionOf(request), answer });
    response.json({});
  });

  routes.post("/:chat/stop", async (request, response) => {
    await sidecar.interrupt({ sessionId: sessionOf(request), ...Place.parse(request.body) });
    response.json({});
  });

  return routes;
}
