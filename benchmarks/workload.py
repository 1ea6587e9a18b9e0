"""The small run that every subject makes. The Go host has the same tools and the same check."""

SOUL = "You answer questions about orders."


async def find_order(order: str) -> str:
    """Finds an order."""
    return f"order:{order}"


async def find_parcel(order: str) -> str:
    """Finds the parcel of an order."""
    return f"parcel:{order}"


TOOLS = [find_order, find_parcel]


def check(order: int, answer: str) -> None:
    """The mock quotes the tools' results, so only a run that made both calls and both turns has this answer."""
    if not (answer.startswith(f"order:{order} parcel:{order} ") and answer.endswith(" us.")):
        raise ValueError(f"order {order} got the wrong answer: {answer!r}")
