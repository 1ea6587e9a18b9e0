import { ErrorCode, type Invocation } from "./gen/v1.js";
import { isLimit, type Limit } from "./gen/vocabulary.js";

/** `name` where it is a Limit, and undefined for anything else. */
export function canonicalLimit(name: unknown): Limit | undefined {
  return isLimit(name) ? name : undefined;
}

/** A failed call. The fields after `code` are set where they apply; with them, `wait` fetches a failed run's evidence. */
export class SidecarError extends Error {
  override readonly name = "SidecarError";
  readonly code: ErrorCode;
  readonly sessionId: string | undefined;
  readonly handleId: string | undefined;
  readonly task: number | undefined;
  readonly limit: Limit | undefined;
  /** The field of the request that is at fault. */
  readonly field: string | undefined;
  /** Of a run that may still be going on: repeat it with this key to attach to it. */
  idempotencyKey: string | undefined;

  /** `metadata` is that of the ErrorInfo. */
  constructor(code: ErrorCode, message: string, metadata: Record<string, string> = {}, options?: ErrorOptions) {
    super(message, options);
    this.code = code;
    this.sessionId = metadata.session_id;
    this.handleId = metadata.handle_id;
    this.task = metadata.task ? Number(metadata.task) : undefined;
    this.limit = canonicalLimit(metadata.limit);
    this.field = metadata.field;
  }
}

/** Tells the app of a failure that has no caller to be thrown to. */
export type ReportError = (error: unknown, invocation?: Invocation) => void;

export function invalid(field: string, problem: string): SidecarError {
  return new SidecarError(ErrorCode.INVALID_REQUEST, `${field} ${problem}`, { field });
}

export function hasCode(error: unknown, ...codes: ErrorCode[]): error is SidecarError {
  return error instanceof SidecarError && codes.includes(error.code);
}
