// The one place where gRPC's failures become SidecarErrors.
import { BinaryReader, WireType } from "@bufbuild/protobuf/wire";
import { Metadata, type ServiceError, type StatusObject, status } from "@grpc/grpc-js";
import { hasCode, SidecarError } from "./errors.js";
import { ErrorCode, errorCodeFromJSON } from "./gen/v1.js";

const DOMAIN = "toolnexus-sidecar";
const DETAILS_TRAILER = "grpc-status-details-bin";

/** For failures that the sidecar did not write: those of the network, a proxy or gRPC itself. */
const BY_STATUS: Partial<Record<status, ErrorCode>> = {
  [status.UNAUTHENTICATED]: ErrorCode.UNAUTHENTICATED,
  [status.PERMISSION_DENIED]: ErrorCode.FORBIDDEN,
  // A message past the receiver's size limit.
  [status.RESOURCE_EXHAUSTED]: ErrorCode.INVALID_REQUEST,
};

export function translate(cause: ServiceError, address: string): SidecarError {
  const info = errorInfo(cause);
  if (info) {
    const code = errorCodeFromJSON(`ERROR_CODE_${info.reason}`);
    return new SidecarError(code === ErrorCode.UNRECOGNIZED ? ErrorCode.INTERNAL : code, cause.details, info.metadata, {
      cause,
    });
  }
  const code = isBreak(cause) ? ErrorCode.UNAVAILABLE : (BY_STATUS[cause.code] ?? ErrorCode.INTERNAL);
  return new SidecarError(code, `the call to the sidecar at ${address} failed: ${cause.details}`, {}, { cause });
}

/** Whether the status says that the sidecar could not be reached, or that the way to it broke. */
export function isBreak({ code, details }: StatusObject): boolean {
  // grpc-js reports some broken connections as INTERNAL.
  if (code === status.INTERNAL) return /RST_STREAM|Write error/.test(details);
  return code === status.UNAVAILABLE || code === status.CANCELLED || code === status.DEADLINE_EXCEEDED;
}

/** The error that gRPC gives for an RPC that ends with this status and this encoded google.rpc.Status. */
export function serviceError(code: status, details: string, trailer?: Uint8Array): ServiceError {
  const metadata = new Metadata();
  if (trailer?.length) metadata.set(DETAILS_TRAILER, Buffer.from(trailer));
  return Object.assign(new Error(`${code} ${status[code]}: ${details}`), { code, details, metadata });
}

export function isUnavailable(error: unknown): error is SidecarError {
  return hasCode(error, ErrorCode.UNAVAILABLE);
}

/** Whether the call failed for want of a connection, and so cannot have taken effect. */
export function wasNeverSent(error: SidecarError): boolean {
  return /No connection established|Name resolution failed/.test(error.message);
}

/** Reads google.rpc.ErrorInfo from the google.rpc.Status in the trailers. */
function errorInfo(error: ServiceError): { reason: string; metadata: Record<string, string> } | undefined {
  const [trailer] = error.metadata?.get(DETAILS_TRAILER) ?? [];
  if (!(trailer instanceof Uint8Array)) return undefined;
  try {
    for (const any of fields(trailer, 3)) {
      const [info] = fields(any, 2);
      if (!info || !text(any, 1).endsWith("/google.rpc.ErrorInfo") || text(info, 2) !== DOMAIN) continue;
      const pairs = fields(info, 3).map((entry) => [text(entry, 1), text(entry, 2)]);
      return { reason: text(info, 1), metadata: Object.fromEntries(pairs) };
    }
  } catch {
    // Unreadable details must not hide the status that they came with.
  }
  return undefined;
}

function fields(message: Uint8Array, wanted: number): Uint8Array[] {
  const reader = new BinaryReader(message);
  const found: Uint8Array[] = [];
  while (reader.pos < reader.len) {
    const [number, type] = reader.tag();
    if (number === wanted && type === WireType.LengthDelimited) found.push(reader.bytes());
    else reader.skip(type, number);
  }
  return found;
}

function text(message: Uint8Array, number: number): string {
  return Buffer.from(fields(message, number)[0] ?? []).toString();
}
