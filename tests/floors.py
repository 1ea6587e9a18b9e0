"""`make test-floors` really runs its daemons on the lowest versions that pyproject.toml allows.

As a script, it prints those versions as pins.
"""

import json
import os
import re
import subprocess
import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

_VERSIONS = "import importlib.metadata as m, json, sys; print(json.dumps([m.version(name) for name in sys.argv[1:]]))"


def declared_floors():
    """Those of the dependencies, and of every extra that users install."""
    project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]
    extras = [line for name, lines in project["optional-dependencies"].items() if name != "dev" for line in lines]
    floors = {}
    for requirement in map(Requirement, project["dependencies"] + extras):
        if requirement.name != project["name"]:
            lowest = [Version(each.version) for each in requirement.specifier if each.operator in (">=", "==")]
            assert lowest, f"{requirement} has no floor"
            floors[requirement.name] = max(lowest)
    return floors


def test_every_direct_dependency_is_installed_at_its_floor():
    floors = declared_floors()
    installed = json.loads(subprocess.check_output([os.environ["DAEMON_PYTHON"], "-c", _VERSIONS, *floors]))
    assert dict(zip(floors, map(Version, installed), strict=True)) == floors


def test_the_daemon_loads_its_packages_from_that_environment(daemon):
    environment = Path(os.environ["DAEMON_PYTHON"]).parent.parent.resolve()
    loaded = Path(f"/proc/{daemon.process.pid}/maps").read_text()
    [packages] = set(re.findall(r" (/.*/site-packages)/", loaded))
    assert Path(packages).is_relative_to(environment)


if __name__ == "__main__":
    print(*(f"{name}=={version}" for name, version in declared_floors().items()), sep="\n")
