// Keeps several calls on one connection, where gRPC would move them to the next one unasked.
import { CallCredentials, type ChannelInterface, connectivityState, Metadata, status } from "@grpc/grpc-js";

export class ConnectionGuard {
  #connectionsLost = 0;

  /** `onLost` is called each time that the channel stops using a connection for new calls. */
  constructor(channel: ChannelInterface, onLost: () => void) {
    const follow = (previous?: connectivityState): void => {
      if (previous === connectivityState.READY) {
        this.#connectionsLost++;
        onLost();
      }
      const state = channel.getConnectivityState(false);
      if (state === connectivityState.SHUTDOWN) return;
      channel.watchConnectivityState(state, Number.POSITIVE_INFINITY, () => follow(state));
    };
    follow();
  }

  /**
   * Calls that share the result go on the connection of the first, or fail unsent as UNAVAILABLE. It takes the form of
   * credentials because gRPC consults those after it has picked a connection and before it writes to it.
   */
  sameConnection(): CallCredentials {
    let lostBeforeFirst: number | undefined;
    return CallCredentials.createFromMetadataGenerator((_, reply) => {
      lostBeforeFirst ??= this.#connectionsLost;
      if (lostBeforeFirst === this.#connectionsLost) reply(null, new Metadata());
      else reply(Object.assign(new Error("the connection changed during the call"), { code: status.UNAVAILABLE }));
    });
  }
}
