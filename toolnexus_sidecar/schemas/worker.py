"""The process that runs costly work on schemas: a JSON line `[job, arguments...]` in, a JSON string out."""

import contextlib
import json
import resource
import signal
import sys
from collections.abc import Callable

from toolnexus_sidecar.schemas.arguments import rewritten
from toolnexus_sidecar.schemas.validate import schema_problem, value_problem

CPU_SECONDS = 1.0
_MEMORY = 1 << 30
_JOBS: dict[str, Callable[..., str]] = {
    "schema_problem": schema_problem,
    "value_problem": value_problem,
    "rewritten": rewritten,
}


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for kind, limit in ((resource.RLIMIT_AS, _MEMORY), (resource.RLIMIT_CORE, 0)):
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(kind, (limit, limit))
    for line in sys.stdin.buffer:
        job, *arguments = json.loads(line)
        # The signal ends the process even inside native code, and counts CPU time, so a busy machine does not trip it.
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        answer = _JOBS[job](*arguments)
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
