"""Bounds the values of a label whose names come from hosts, which may register any number of tools and agents."""

MOST_NAMES = 500
OTHER = "(other)"


class BoundedLabel:
    """The first names that it is given stand for themselves, and all later ones share one value."""

    def __init__(self) -> None:
        self._names: set[str] = set()

    def __len__(self) -> int:
        return len(self._names)

    def value(self, name: str) -> str:
        if len(self._names) < MOST_NAMES:
            self._names.add(name)
        return name if name in self._names else OTHER
