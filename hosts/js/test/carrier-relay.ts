// The relay's side of a Carry stream. It passes frames to and from the real sidecar, and applies the hooks to each call.
import * as grpc from "@grpc/grpc-js";
import * as v1 from "toolnexus-sidecar/v1";
import type { Hooks } from "./relay.js";

export type HostStream = grpc.ServerDuplexStream<v1.CarryRequest, v1.CarryResponse>;
export type Methods = Map<string, { name: string } & grpc.MethodDefinition<unknown, unknown>>;

interface Call {
  name: string;
  method: grpc.MethodDefinition<unknown, unknown>;
  hostNumber: number;
  /** Zero until it is passed on. A hook can change the order of starts, so the relay numbers them again. */
  sidecarNumber: number;
  /** Fulfils once the call's earlier frames have been through the hooks. */
  passed: Promise<void>;
}

const CUT = v1.CallEnd.create({ code: grpc.status.UNAVAILABLE, message: "cut by the relay" });

export function relayCarried(host: HostStream, upstream: grpc.Client, methods: Methods, hooks: Hooks): void {
  const { path, requestSerialize, responseDeserialize } = v1.CarrierServiceService.carry;
  const sidecar = upstream.makeBidiStreamRequest(path, requestSerialize, responseDeserialize);
  const open = new Map<number, Call>();
  const started: Call[] = [];
  const toSidecar = (frame: v1.HostFrame) => sidecar.write({ frames: [frame] });
  const write = (response: v1.CarryResponse) => {
    // A write to a stream that a test has cut would destroy it before its status is sent.
    if (!host.writableEnded) host.write(response);
  };
  const toHost = (call: Call, frame: Partial<v1.SidecarFrame>) => {
    if (open.has(call.hostNumber)) write(v1.CarryResponse.create({ frames: [{ ...frame, call: call.hostNumber }] }));
  };

  function cancel(call: Call): void {
    open.delete(call.hostNumber);
    if (call.sidecarNumber) toSidecar({ call: call.sidecarNumber, cancel: {} });
  }

  function cut(call: Call): void {
    toHost(call, { end: CUT });
    cancel(call);
  }

  async function begin(hostNumber: number, start: v1.CallStart): Promise<void> {
    const method = methods.get(start.method);
    if (!method) throw new Error(`the relay does not know ${start.method}`);
    const call = { name: method.name, method, hostNumber, sidecarNumber: 0, passed: Promise.resolve() };
    open.set(hostNumber, call);
    await hooks.before?.(call.name, method.requestDeserialize(Buffer.from(start.request)));
    // As with plain RPCs, a unary request that was held back arrives even where its caller has left.
    if (method.responseStream && !open.has(hostNumber)) return;
    call.sidecarNumber = started.push(call);
    toSidecar({ call: call.sidecarNumber, start });
  }

  async function pass(call: Call, { message, end }: v1.SidecarFrame): Promise<void> {
    if (!call.method.responseStream) {
      const error = end?.code ? Object.assign(new Error(end.message), { code: end.code }) : null;
      return hooks.after?.(call.name, error) ? cut(call) : toHost(call, { message, end });
    }
    if (message && open.has(call.hostNumber)) {
      const response = call.method.responseDeserialize(Buffer.from(message));
      const times = (await hooks.message?.(call.name, response)) ?? 1;
      if (times === "cut") return cut(call);
      // The hook may have changed the response.
      const changed = call.method.responseSerialize(response);
      for (let sent = 0; sent < times; sent++) toHost(call, { message: changed });
      // The host gives no credit for bytes that it never gets.
      const withheld = message.length - times * changed.length;
      if (withheld > 0) toSidecar({ call: call.sidecarNumber, credit: withheld });
    }
    if (end) toHost(call, { end });
  }

  host.on("data", ({ frames }: v1.CarryRequest) => {
    hooks.frames?.(frames);
    for (const frame of frames) {
      const call = open.get(frame.call);
      if (frame.start) void begin(frame.call, frame.start);
      else if (call && frame.cancel) cancel(call);
      else if (call) toSidecar({ ...frame, call: call.sidecarNumber });
    }
  });
  sidecar.on("data", ({ ready, frames }: v1.CarryResponse) => {
    if (ready) write({ ready: { ...ready, ...hooks.ready }, frames: [] });
    for (const frame of frames) {
      const call = started[frame.call - 1];
      if (call) call.passed = call.passed.then(() => pass(call, frame));
    }
  });
  sidecar.on("error", (error) => host.emit("error", error));
  host.on("cancelled", () => sidecar.cancel());
}
