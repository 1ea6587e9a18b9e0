// Recognises the Requests that `requireOutcome` opens.
import type * as v1 from "./gen/v1.js";

/** The call whose outcome is asked for. */
export interface OpenCall {
  toolName: string;
  invocationId: string;
}

/** Undefined for any other Request, also for one that a tool has given the kind "outcome" for its own ends. */
export function openCallOf({ kind, dataJson }: v1.Request): OpenCall | undefined {
  if (kind !== "outcome") return undefined;
  const { name: toolName, args, invocationId } = JSON.parse(dataJson || "{}");
  const isTheSidecars = typeof toolName === "string" && args !== undefined && typeof invocationId === "string";
  return isTheSidecars ? { toolName, invocationId } : undefined;
}
