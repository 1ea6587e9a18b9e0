import { randomUUID } from "node:crypto";
import { invalid, SidecarError } from "./errors.js";
import * as v1 from "./gen/v1.js";
import { LIMIT_BY_WIRE, RUN_STATUS_BY_WIRE } from "./gen/vocabulary.js";
import { answerToWire, build, required } from "./messages.js";
import { OutputError, type RunOptions, type RunResult } from "./run-types.js";
import { parseWith, type Schema, schemaJson } from "./schema.js";

export function runRequest(options: RunOptions<unknown>): v1.RunRequest {
  const { agent, answer, retry, output, signal: _signal, waitFor: _waitFor, ...fields } = options;
  const inputs = [fields.prompt !== undefined, answer !== undefined, retry].filter(Boolean);
  if (inputs.length !== 1) throw invalid("prompt", "or answer or retry is required, and only one of them");
  if (!((fields.timeoutMs ?? 0) >= 0)) throw invalid("timeoutMs", `must be at least 0, and is ${fields.timeoutMs}`);
  const request = build(v1.RunRequest, {
    ...fields,
    ...(typeof agent === "string" ? { agent } : { definition: agent }),
    answer: answer && answerToWire(answer),
    // On the wire even a false one would take the place of the prompt.
    retry: retry || undefined,
    idempotencyKey: fields.idempotencyKey || randomUUID(),
  });
  // A registered agent or a named handle brings its own Completion, and an Answer continues a task that has one.
  const hasOwnCompletion = request.agent !== undefined || answer || (request.handleId && !request.definition);
  if (output && !hasOwnCompletion) {
    const completion = { ...request.definition?.completion, outputSchemaJson: schemaJson(output) };
    request.definition = v1.Agent.create({ ...request.definition, completion });
  }
  return request;
}

export async function runResult<Output>(wire: v1.RunResult, schema?: Schema<Output>): Promise<RunResult<Output>> {
  const result = {
    ...wire,
    status: required(RUN_STATUS_BY_WIRE.get(wire.status), "run status"),
    limit: LIMIT_BY_WIRE.get(wire.limit),
    usage: v1.Usage.create(wire.usage),
  } as RunResult;
  if (!schema || result.status !== "done") return result as RunResult<Output>;
  const parsed = await parseWith(schema, result.text);
  if (parsed.problem !== undefined) throw new OutputError(parsed.problem, result);
  return { ...result, output: parsed.value };
}

/** The refusal of an Answer from `waitFor`, with what the caller needs in order to answer the Request again. */
export function refusedAnswer(cause: SidecarError, halted: v1.RunResult): SidecarError {
  const message = `${cause.message} (the Request ${halted.pending?.id} is still open)`;
  const metadata = { ...placeOf(halted), ...(cause.field && { field: cause.field }) };
  return new SidecarError(cause.code, message, metadata, { cause });
}

/** Where a run is, as the metadata of an ErrorInfo. */
export function placeOf(result: v1.RunResult | undefined): Record<string, string> {
  return result ? { session_id: result.sessionId, handle_id: result.handleId, task: String(result.task) } : {};
}
