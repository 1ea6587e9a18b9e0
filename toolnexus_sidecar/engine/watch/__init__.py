"""Tells callers what has been stored: a session's events, the answers that they wait for, and all handles' changes."""
