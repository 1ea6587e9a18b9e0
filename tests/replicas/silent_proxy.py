"""A proxy on loopback, one of whose connections goes silent as that to a lost primary does."""

import contextlib
import socket
import threading


class SilentProxy:
    """The first connection that sends `marker` passes nothing on from then, in either direction, and stays open."""

    def __init__(self, server_port, marker):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._marker = marker
        # The client's end of that connection.
        self.silent = None
        threading.Thread(target=self._accept, args=(server_port,), daemon=True).start()

    def close(self):
        self._listener.close()

    def _accept(self, server_port):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                try:
                    server = socket.create_connection(("127.0.0.1", server_port))
                except OSError:
                    client.close()
                    continue
                for source, sink in ((client, server), (server, client)):
                    threading.Thread(target=self._pass_on, args=(source, sink, client), daemon=True).start()

    def _pass_on(self, source, sink, client):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                if self.silent is None and self._marker in data:
                    self.silent = client
                if self.silent is not client:
                    sink.sendall(data)
        if self.silent is not client:
            with contextlib.suppress(OSError):
                sink.shutdown(socket.SHUT_RDWR)
