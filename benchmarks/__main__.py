"""The command line: `python -m benchmarks --help`."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

# gRPC reads these as it is imported.
os.environ.update(GRPC_ENABLE_FORK_SUPPORT="0", GRPC_VERBOSITY="NONE")

from benchmarks import against, report, results, setups, sizes, temporal_server
from benchmarks.daemon import Profilers
from benchmarks.figures import COMPARED, FIGURES
from benchmarks.processes import CACHE, ROOT, Failed, Worker
from benchmarks.rig import PEER_PYTHON, PROGRAMS, Mock, Rig


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Measures figures, or with `report` writes docs/benchmarks.md from the results.",
        epilog="With --only, --quick, --smoke or a profiler, results are saved only where --results names a file.",
    )
    add = parser.add_argument
    add("figures", nargs="*", metavar="FIGURE", help=f"{', '.join(FIGURES)} (default: all), or report")
    add(
        "--only",
        action="append",
        choices=setups.NAMES,
        metavar="SUBJECT",
        help=f"of {', '.join(COMPARED)}; may be repeated: %(choices)s",
    )
    add("--quick", dest="sizes", action="store_const", const=sizes.QUICK, help="fewer samples, and 2,000 sessions")
    add("--smoke", dest="sizes", action="store_const", const=sizes.SMOKE, help="tiny sizes, to check the harness")
    add("--postgres", metavar="URL", help="measure cpu with the sidecar on this database, which keeps the sessions")
    add("--against", metavar="CHECKOUT", type=Path, help="compare with that checkout's daemon, and save nothing")
    add("--against-postgres", metavar="URL", help="with --postgres and --against: the other daemon's own database")
    add("--cprofile", metavar="FILE", type=Path, help="profile the daemon's main thread, after the warm-up")
    add("--attach", metavar="COMMAND", help="run this after the warm-up, as in 'py-spy record -o cpu.svg -p {pid}'")
    add("--results", metavar="FILE", type=Path, help="in place of benchmarks/results.json")
    arguments = parser.parse_args()
    if arguments.figures != ["report"] and (unknown := set(arguments.figures) - set(FIGURES)):
        parser.error(f"{', '.join(sorted(unknown))}: give any of {', '.join(FIGURES)}, or report alone")
    if arguments.postgres and (arguments.figures != ["cpu"] or arguments.only not in (None, ["sidecar"])):
        parser.error("--postgres goes with the figure cpu and the subject sidecar alone")
    if bool(arguments.against_postgres) != bool(arguments.against and arguments.postgres):
        parser.error("--against-postgres is needed exactly where both --against and --postgres are given")
    if arguments.against:
        if not (arguments.against / "toolnexus_sidecar").is_dir():
            parser.error(f"--against: {arguments.against} is not a checkout of toolnexus-sidecar")
        if (
            set(arguments.only or ()) - set(setups.SIDECARS)
            or arguments.results
            or arguments.cprofile
            or arguments.attach
        ):
            parser.error("--against goes with no peer, profiler or --results")
    return arguments


def _peers(figure: str, subjects: tuple[str, ...]) -> list[setups.Setup]:
    return [setup for name, setup in COMPARED.get(figure, {}).items() if name in subjects and not setup.is_sidecar]


def _build(peers: list[setups.Setup]) -> None:
    """Builds the Go programs, and fails now where a peer is missing that a later figure would need."""
    if any(not peer.is_temporal for peer in peers) and not PEER_PYTHON.exists():
        raise Failed("the peers are not installed: run `make bench-peers`, or pass --only sidecar")
    modules = ["go"]
    if any(peer.is_temporal for peer in peers):
        temporal_server.program()
        modules.append("temporal")
    for module in modules:
        subprocess.run(["go", "build", "-o", f"{PROGRAMS}/", "./..."], cwd=ROOT / "benchmarks" / module, check=True)


def _measure(arguments: argparse.Namespace) -> None:
    names = arguments.figures or list(FIGURES)
    profilers = Profilers(arguments.cprofile and arguments.cprofile.absolute(), arguments.attach)
    profiling = profilers != Profilers()
    usual_subjects = setups.SIDECARS if arguments.against else setups.NAMES
    subjects = tuple(arguments.only or (["sidecar"] if arguments.postgres or profiling else usual_subjects))
    path = arguments.results or (None if arguments.only or arguments.sizes or profiling else results.RESULTS)
    _build([peer for name in names for peer in _peers(name, subjects)])
    # The stores stay off the system's temporary folder, which may be in memory, where a sync is free.
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch, closing(Worker("the mock", [PROGRAMS / "mock"])) as mock:
        chosen = arguments.sizes or sizes.FULL
        rig = Rig(chosen, subjects, Mock(**mock.greeting), Path(scratch), profilers, arguments.postgres)
        for name in names:
            print(name, flush=True)
            began = time.monotonic()
            if arguments.against:
                other = replace(rig, checkout=arguments.against.resolve(), postgres=arguments.against_postgres)
                against.compare(name, rig, other)
            else:
                figure = results.measured(FIGURES[name](rig), chosen, _peers(name, subjects))
                for series in figure.samples:
                    print(f"  {series:44}{figure.spread(series)}")
                if path and figure.samples:
                    results.save(path, "cpu-postgres" if arguments.postgres else name, figure)
            print(f"  took {time.monotonic() - began:.0f} s", flush=True)


def main() -> None:
    arguments = _arguments()
    try:
        if arguments.figures == ["report"]:
            report.write(results.load(arguments.results or results.RESULTS), ROOT / "docs")
        else:
            _measure(arguments)
    except (Failed, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"benchmarks: {error}")


main()
