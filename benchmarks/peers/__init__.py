"""The same runs in other frameworks. These modules run in an environment of their own, from requirements.txt."""

from collections.abc import Awaitable, Callable

OnDelta = Callable[[str], None]
# From a prompt, the id of the conversation that it continues, and what takes the deltas, to the final answer.
Run = Callable[[str, str | None, OnDelta | None], Awaitable[str]]
