// The web server around the chat's routes: who may call it, its files, and its errors.
import { fileURLToPath } from "node:url";
import express, { type ErrorRequestHandler, type Express } from "express";
import { ErrorCode, type Sidecar, SidecarError } from "toolnexus-sidecar";
import { z } from "zod";
import { chatRoutes } from "./routes.js";
import { welcome } from "./visitor.js";

const STATUSES: Partial<Record<ErrorCode, number>> = {
  [ErrorCode.INVALID_REQUEST]: 400,
  [ErrorCode.NOT_FOUND]: 404,
  [ErrorCode.BUSY]: 409,
  [ErrorCode.CLOSED]: 409,
  [ErrorCode.CONFLICT]: 409,
};

export function chatApp(sidecar: Sidecar): Express {
  const app = express();

  app.use((request, response, next) => {
    // There is no login, so another site must not reach this one under a name of its own, or frame its buttons.
    response.set("content-security-policy", "default-src 'self'; frame-ancestors 'none'");
    response.set("x-content-type-options", "nosniff");
    if (["127.0.0.1", "localhost"].includes(request.hostname)) next();
    else response.status(403).json({ error: "this example serves localhost only" });
  });
  app.get("/", welcome);
  app.use(express.static(fileURLToPath(new URL("../../public", import.meta.url))));
  // There is room for the 32 MiB of images that a message may have, in base64.
  app.use("/chats", express.json({ limit: "44mb" }), chatRoutes(sidecar));

  app.use(((error, _request, response, next) => {
    if (response.headersSent || response.closed) response.end();
    else if (error instanceof z.ZodError) response.status(400).json({ error: z.prettifyError(error) });
    else if (error instanceof SidecarError) response.status(STATUSES[error.code] ?? 502).json({ error: error.message });
    else if (error.expose) response.status(error.status).json({ error: error.message });
    else next(error);
  }) satisfies ErrorRequestHandler);
  return app;
}
