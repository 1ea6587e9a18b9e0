"""Has a released daemon write stores for later versions to open: python -m tests.stores.make COMMAND...

COMMAND starts that daemon, as in `venv/bin/toolnexus-sidecar`, with an absolute path. Run it once for each released
format, and add the format to `RECORD_TAGS` in test_formats.py. A store that was released is never made again.
"""

import contextlib
import json
import sqlite3
import sys
import tempfile
from pathlib import Path

from tests.stores.scenario import leave_work, setup
from tests.support.daemon import Daemon
from tests.support.model import MockModel
from tests.support.postgres import Postgres, dump

FOLDER = Path(__file__).parent


def write(command, store):
    """Gives what the daemon showed of the store."""
    with contextlib.closing(MockModel()) as model, tempfile.TemporaryDirectory() as folder:
        # A release may send what providers have since been found to refuse.
        model.refuses = False
        models, environment = setup(model)
        config = {"listen": f"unix:{folder}/s", "store": store, "models": models}
        daemon = Daemon(Path(folder), config, environment, command=command)
        shown = leave_work(daemon, model)
        assert not model.errors and "Traceback" not in daemon.log()
        return shown


def as_lines(value, depth=2):
    """JSON with each call and each session's events on a line."""
    if depth and isinstance(value, dict):
        lines = [f"{json.dumps(key)}:{as_lines(each, depth - 1)}" for key, each in value.items()]
        return "{\n" + ",\n".join(lines) + "\n}"
    if depth and isinstance(value, list):
        return "[\n" + ",\n".join(as_lines(each, 0) for each in value) + "\n]"
    return json.dumps(value, separators=(",", ":"))


def main(command):
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Postgres()) as postgres:
        shown = {"sqlite": write(command, f"sqlite:///{folder}/sidecar.db")}
        with contextlib.closing(sqlite3.connect(f"{folder}/sidecar.db")) as store:
            [(number,)] = store.execute("PRAGMA user_version")
            target = FOLDER / f"format-{number}"
            if target.exists():
                sys.exit(f"{target} exists already")
            url = postgres.new_database()
            shown["postgres"] = write(command, url)
            target.mkdir()
            store.execute("VACUUM INTO ?", [str(target / "store.sqlite")])
        (target / "store.sql").write_text(dump(url))
    for name, each in shown.items():
        (target / f"shown-{name}.json").write_text(as_lines(each) + "\n")


if __name__ == "__main__":
    main(sys.argv[1:] or sys.exit(__doc__))
