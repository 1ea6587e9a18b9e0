// There is no login. A random cookie stands for the user, where a real app would have an account.
import { createHash, randomUUID } from "node:crypto";
import type { Request, RequestHandler } from "express";
import { z } from "zod";

const YEAR_MS = 365 * 24 * 3600 * 1000;

const cookieOf = (request: Request) => /(?:^|; )visitor=([\w-]{36})(?:;|$)/.exec(request.headers.cookie ?? "")?.[1];

export const welcome: RequestHandler = (request, response, next) => {
  response.cookie("visitor", cookieOf(request) ?? randomUUID(), { httpOnly: true, sameSite: "lax", maxAge: YEAR_MS });
  next();
};

/** A hash of the cookie, since labels and session ids show up in the sidecar's logs. */
export function visitorOf(request: Request): string {
  const cookie = z.string("Reload the page, with cookies allowed.").parse(cookieOf(request));
  return createHash("sha256").update(cookie).digest("hex").slice(0, 32);
}

/** The prefix keeps a browser out of other visitors' chats, and out of the sidecar's other sessions. */
export function sessionOf(request: Request, chat: unknown = request.params.chat): string {
  return `chat-${visitorOf(request)}-${z.uuid().parse(chat)}`;
}
