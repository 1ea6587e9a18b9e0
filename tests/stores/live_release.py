"""The released daemon is killed with work in flight, and this build goes on with its store: `make test-released`.

The release runs from its own source, in the folder RELEASED_SOURCE, on the packages of this environment.
"""

import os
import subprocess
import sys
from pathlib import Path

from tests.stores.make import write
from tests.stores.scenario import check_upgrade, setup


def test_this_build_goes_on_where_the_released_daemon_was_killed(daemons, model, store, tmp_path):
    source = os.environ["RELEASED_SOURCE"]
    python = ["env", f"PYTHONPATH={source}", sys.executable]
    where = [*python, "-c", "import toolnexus_sidecar; print(toolnexus_sidecar.__file__)"]
    assert Path(subprocess.check_output(where, cwd=tmp_path, text=True).strip()).is_relative_to(source)

    shown = write([*python, "-m", "toolnexus_sidecar"], store)
    models, environment = setup(model)
    check_upgrade(daemons({"environment": environment}, models=models), model, shown)
