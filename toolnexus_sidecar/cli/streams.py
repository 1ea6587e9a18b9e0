"""Standard streams that are closed, full, or no longer read."""

import contextlib
import errno
import os
import select
import stat
import sys
import threading
from collections.abc import Iterator

from toolnexus_sidecar.cli.exits import Exit


@contextlib.contextmanager
def guarded() -> Iterator[None]:
    # In this order, each gets its own descriptor back, which a socket would otherwise take.
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        # Python would try again at exit, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(f"Error: cannot write: {error.strerror}")


def exit_with_the_reader() -> None:
    """Only a write notices a broken pipe, and `watch | grep -m 1` may have nothing more to write for days.

    A terminal that has gone counts too, since no SIGHUP reaches a process that it does not control.
    """

    def wait(descriptor: int) -> None:
        broken = select.poll()
        broken.register(descriptor, select.POLLERR | select.POLLHUP)
        broken.poll()
        os._exit(Exit.FAILURE)

    with contextlib.suppress(OSError):
        if os.isatty(descriptor := sys.stdout.fileno()) or stat.S_ISFIFO(os.fstat(descriptor).st_mode):
            threading.Thread(target=wait, args=(descriptor,), daemon=True).start()
