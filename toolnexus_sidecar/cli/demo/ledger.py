"""The shop's own record of what its tools did. It is a file, so it outlives the process that wrote it."""

import json
from pathlib import Path
from typing import NamedTuple


class Execution(NamedTuple):
    invocation_id: str
    tool: str
    output: str = ""
    error: str = ""
    paid_cents: int = 0


class Ledger:
    def __init__(self, path: Path) -> None:
        self.path = path
        path.touch()

    def add(self, execution: Execution) -> None:
        with self.path.open("a") as file:
            print(json.dumps(execution), file=file)

    def executions(self) -> list[Execution]:
        return [Execution(*json.loads(line)) for line in self.path.read_text().splitlines()]

    def count(self, tool: str) -> int:
        return sum(each.tool == tool for each in self.executions())

    def paid_cents(self) -> int:
        return sum(each.paid_cents for each in self.executions())

    def payment(self, invocation_id: str) -> Execution | None:
        payments = (each for each in self.executions() if each.paid_cents)
        return next((each for each in payments if each.invocation_id == invocation_id), None)
