"""Drives the core: decide, store, answer, act.

- `engine` is the way in for the server and telemetry. It hands out visits, readers and followers.
- `session` takes one session's steps. Its inputs wait in a `mailbox`, `catching_up` brings its `stored_state` up to
  date, and `deciding` runs the core's rules. An RPC holds a session through a `visit`.
- `watch` tells callers what was stored, and `effects` does what the stored state calls for.
- `cluster` is everything that differs between being alone and being a replica.

Recovery has no code of its own. A session that is loaded shows its open work to the effects, as any step does.
"""
