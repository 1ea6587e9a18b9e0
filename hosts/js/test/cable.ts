// Passes bytes between hosts and the real sidecar, until a test pulls it.
import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import type { TestContext } from "node:test";
import type { Daemon } from "./daemon.js";

/** After `pull`, the connections that were open are gone with all that was on its way, and new ones work. */
export async function cable(t: TestContext, daemon: Daemon): Promise<{ address: string; pull(): void }> {
  const sockets: Socket[] = [];
  const server = createServer((host) => {
    const sidecar = connect(daemon.address.replace("unix:", ""));
    for (const socket of [host, sidecar]) sockets.push(socket.on("error", () => {}));
    host.setNoDelay().pipe(sidecar).pipe(host);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const pull = (): void => {
    for (const socket of sockets.splice(0)) socket.destroy();
  };
  t.after(() => {
    server.close();
    pull();
  });
  return { address: `127.0.0.1:${(server.address() as AddressInfo).port}`, pull };
}
