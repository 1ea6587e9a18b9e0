// Which calls may go on the Carry stream. The others are RPCs of their own.
import { Client } from "@grpc/grpc-js";
import { invalid } from "./errors.js";
import { WatchServiceService } from "./gen/v1.js";

/** A larger request would hold up the frames behind it. */
const MAX_CARRIED_REQUEST_BYTES = 256 << 10;
/** Their responses would hold up those of other calls. */
const DOWNLOADS: string[] = [WatchServiceService.getAttachment.path, WatchServiceService.getModelRequest.path];

/** gRPC's own method, or undefined where it was wrapped before this module loaded. A wrapper's source starts otherwise. */
const UNWRAPPED = [Client.prototype.makeUnaryRequest].find((method) =>
  Function.prototype.toString.call(method).startsWith("makeUnaryRequest("),
);

/** The value of TOOLNEXUS_CARRIER. */
export type CarrierChoice = "" | "rpc" | "stream";

export function carrierChoice(): CarrierChoice {
  const choice = process.env.TOOLNEXUS_CARRIER ?? "";
  if (choice === "" || choice === "rpc" || choice === "stream") return choice;
  throw invalid("TOOLNEXUS_CARRIER", `must be "rpc", "stream" or empty, and is ${JSON.stringify(choice)}`);
}

export function mayCarry(choice: CarrierChoice, rpcPath: string, request: Buffer): boolean {
  if (choice === "rpc" || (choice === "" && isInstrumented())) return false;
  return request.length <= MAX_CARRIED_REQUEST_BYTES && !DOWNLOADS.includes(rpcPath);
}

/** Tracers such as OpenTelemetry wrap gRPC's client to see each call and add metadata. They would miss a carried one. */
function isInstrumented(): boolean {
  return Client.prototype.makeUnaryRequest !== UNWRAPPED;
}
