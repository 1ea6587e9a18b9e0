"""Does what a session's stored state calls for: model requests and invocations.

Each takes the same way. It gets a ticket and waits for room, the room is granted to the core as an input, the step that
records it is stored, and only then is it sent. Its result comes back through the session's mailbox.
"""
