import type { AddressInfo } from "node:net";
import { setTimeout } from "node:timers/promises";
import { connect, tool } from "toolnexus-sidecar";
import { z } from "zod";
import { chatApp } from "./app.js";

const refund = tool({
  name: "refund",
  description: "Refunds part of an order",
  input: z.object({ order: z.string(), cents: z.int().positive() }),
  run({ order, cents }, { id }) {
    // A real shop would hand `id` to its payment provider as the idempotency key.
    console.log("paid", JSON.stringify({ order, cents, id }));
    return `refunded ${(cents / 100).toFixed(2)} on order ${order}`;
  },
});

const trackParcel = tool({
  name: "track_parcel",
  description: "Asks the carrier where an order is",
  input: z.object({ order: z.string() }),
  // This carrier is slow, which leaves time to steer.
  run: ({ order }, { signal }) => setTimeout(5000, `order ${order} arrives tomorrow`, { signal }),
});

const sidecar = await connect();
await sidecar.serveTools([refund, trackParcel]);

const server = chatApp(sidecar).listen(Number(process.env.PORT ?? 3000), "127.0.0.1", (error) => {
  if (error) throw error;
  console.log(`http://127.0.0.1:${(server.address() as AddressInfo).port}`);
});

for (const signal of ["SIGINT", "SIGTERM"]) {
  process.once(signal, async () => {
    server.close();
    await sidecar.close();
    server.closeAllConnections();
  });
}
