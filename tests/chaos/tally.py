"""Counts the calls of all of a run's processes in one file, so that those of a killed host count too."""

import os
from collections import Counter
from pathlib import Path


class Tally:
    def __init__(self, path):
        self._path = Path(path)
        self._descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def counter(self, caller):
        def count(carrier, event):
            os.write(self._descriptor, f"{caller},{carrier},{event}\n".encode())

        return count

    def read(self):
        """How often each caller, carrier and event came together."""
        return Counter(tuple(line.split(",")) for line in self._path.read_text().splitlines())
