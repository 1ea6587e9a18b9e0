// Calls on a Carry stream. They fail with gRPC's errors, as plain RPCs do, and an abort fails them as CANCELLED.
import { type MethodDefinition, type ServiceError, status } from "@grpc/grpc-js";
import { onAbort } from "./abort.js";
import type { CarrierStream } from "./carrier-stream.js";
import { serviceError } from "./status.js";

export async function carryUnary<Req, Res>(
  stream: CarrierStream,
  method: MethodDefinition<Req, Res>,
  request: Buffer,
  signal?: AbortSignal,
): Promise<Res> {
  let response: Uint8Array | undefined;
  await new Promise<void>((resolve, reject) => {
    let unsubscribe: (() => void) | undefined;
    const call = stream.start(method.path, request, {
      onMessage(message) {
        response = message;
      },
      onEnd(error) {
        unsubscribe?.();
        if (error) reject(error);
        else resolve();
      },
    });
    if (signal) unsubscribe = onAbort([signal], () => stream.cancel(call));
  });
  if (!response) throw serviceError(status.UNIMPLEMENTED, "No message received");
  return decode(method, response);
}

/** Messages wait here for the reader. The sidecar's window bounds them, since only those that are read get credit. */
export async function* carryStreaming<Req, Res>(
  stream: CarrierStream,
  method: MethodDefinition<Req, Res>,
  request: Buffer,
  signal?: AbortSignal,
): AsyncGenerator<Res> {
  const unread: Uint8Array[] = [];
  let ending: { error: ServiceError | undefined } | undefined;
  let wakeReader: (() => void) | undefined;
  const call = stream.start(method.path, request, {
    onMessage(message) {
      // One that has to wait is copied, or it would keep the other calls' frames of its gRPC message in memory.
      unread.push(wakeReader ? message : Buffer.from(message));
      wakeReader?.();
    },
    onEnd(error) {
      ending = { error };
      if (error?.code === status.CANCELLED) unread.length = 0;
      wakeReader?.();
    },
  });
  const unsubscribe = onAbort([signal], () => stream.cancel(call));
  let creditDue = 0;
  try {
    while (unread.length > 0 || !ending) {
      const message = unread.shift();
      if (!message) {
        await new Promise<void>((resolve) => {
          wakeReader = resolve;
        });
        wakeReader = undefined;
        continue;
      }
      creditDue += message.length;
      if (creditDue * 2 >= stream.windowBytes) {
        stream.credit(call, creditDue);
        creditDue = 0;
      }
      yield decode(method, message);
    }
    if (ending.error) throw ending.error;
  } finally {
    unsubscribe();
    stream.cancel(call);
  }
}

function decode<Req, Res>(method: MethodDefinition<Req, Res>, message: Uint8Array): Res {
  try {
    return method.responseDeserialize(message as Buffer);
  } catch (error) {
    throw serviceError(status.INTERNAL, `Response message parsing error: ${(error as Error).message}`);
  }
}
