"""The measurements behind the targets, as Markdown."""

from collections import defaultdict

from benchmarks.figures.history import SHAPES, task_counts
from benchmarks.report.layout import table, verdict
from benchmarks.results import Figure, number
from benchmarks.stores import STORES

Figures = dict[str, Figure]

# Figure, series, title. The title has {fields} of the sizes.
_LOAD = (
    ("delay", "direct.p50_ms", "Delay of a delta read from the mock, p50, ms"),
    ("delay", "sidecar.p50_ms", "The same through the sidecar"),
    ("delay", "direct.p99_ms", "Delay of a delta read from the mock, p99, ms"),
    ("delay", "sidecar.p99_ms", "The same through the sidecar"),
    ("delay", "fast.added.p50_ms", "Delay added to a delta of a reply with 500 chunks a second, p50, ms"),
    ("delay", "fast.added.p99_ms", "The same at p99"),
    ("watchers", "slow.alone_ms", "A run with a {model_ms} ms model, ms"),
    ("watchers", "slow.watched_ms", "The same with {watchers} watchers"),
    ("watchers", "instant.alone_ms", "A run with an instant model, ms"),
    ("watchers", "instant.watched_ms", "The same with {watchers} watchers"),
    ("sessions", "empty_mb", "Memory of an empty daemon, MB"),
    ("memory", "peak_mb", "Peak memory with {in_flight:,} runs in flight, MB"),
    ("sessions", "after_runs_mb", "Memory after {sessions:,} runs, MB"),
    ("sessions", "restarted_mb", "Memory after a restart on their sessions, MB"),
    ("sessions", "start.empty_ms", "Start to healthy on an empty store, ms"),
    ("sessions", "start.full_ms", "The same on {sessions:,} sessions"),
    ("sessions", "stored_bytes", "Bytes stored per run"),
)
_PER_STEP = {
    "stored_bytes": "Bytes stored per {}",
    "written_bytes": "Bytes written per {}",
    "cpu_ms": "CPU per {}, ms",
    "wall_ms": "Time per {}, ms",
}
_GROWTH = {
    "turns": {series: title.format("turn") for series, title in _PER_STEP.items()},
    "children": {series: title.format("child") for series, title in _PER_STEP.items()},
    "sessions": {
        "cpu_ms": "CPU per run, ms",
        "all_ms": "A page of all handles, ms",
        "suspended_ms": "A page of suspended handles, ms",
        "label_ms": "Finding one handle by label, ms",
    },
}
# What each series of the long conversation measures, and what its baseline does.
_CONVERSATION = {
    "late": ("A message after {messages:,} others", "One in a new conversation"),
    "warmed": ("The first after a restart, in a warmed process", "The next few"),
    "cold": ("The first after a restart, as the process's first run", "The next few"),
}
# A step whose cost followed the size of the job would come out at 10.
_GROWTH_BOUND = 2


def postgres(figures: Figures) -> str:
    if not (figure := figures.get("postgres")):
        return ""
    meters = ("both_cpu_ms", "cpu_ms", "database_cpu_ms", "host_cpu_ms", "runs_per_s")
    rows = [
        [title, *(figure.spread(f"{name}.{meter}") for meter in meters), ratio]
        for name, title, ratio in (
            ("released", f"Released, {figure.versions['The released build']}", ""),
            ("this", "This build", figure.spread("ratio")),
        )
    ]
    head = ["Build", "CPU per run, ms", "Daemon", "Database", "The Go host's, apart", "Runs a second"]
    return table([*head, "CPU against the first row"], rows)


def depth(figures: Figures) -> str:
    if not (figure := figures.get("depth")):
        return ""
    rows = [
        [f"{figure.sizes.depth // 10:,}", figure.spread("early.cpu_ms"), ""],
        [f"{figure.sizes.depth:,}", figure.spread("late.cpu_ms"), figure.spread("ratio")],
    ]
    return table(["Turns so far", "The daemon's CPU per turn, ms", "Against the first row"], rows)


def load(figures: Figures) -> str:
    rows = [
        [title.format(**vars(figures[name].sizes)), figures[name].spread(series)]
        for name, series, title in _LOAD
        if name in figures
    ]
    return table(["Figure", "Measured"], rows)


def growth(figures: Figures) -> str:
    rows = []
    for name, titles in _GROWTH.items():
        if not (figure := figures.get(name)):
            continue
        size = getattr(figure.sizes, name)
        for series, title in titles.items():
            small, large = f"small.{series}", f"large.{series}"
            # Some file systems do not count the bytes written.
            if figure.median(small):
                ratio = figure.median(large) / figure.median(small)
                cells = [figure.spread(small), figure.spread(large), number(ratio), verdict(ratio <= _GROWTH_BOUND)]
                rows.append([f"{size // 10:,} and {size:,} {name}", title, *cells])
    return table(["Sizes", "Figure", "Small", "Large", "Ratio", f"At most {_GROWTH_BOUND}"], rows)


def accounts(figures: Figures) -> str:
    if not (figure := figures.get("accounts")):
        return ""
    rows = []
    for store, store_title in STORES.items():
        for name, title in (("none", "None"), ("account", "One for all")):
            if f"{store}.ratio" in figure.samples:
                meters = [figure.spread(f"{store}.{name}.{meter}") for meter in ("runs_per_s", "cpu_ms")]
                rows.append([store_title, title, *meters, figure.spread(f"{store}.ratio") if name == "account" else ""])
    return table(["Store", "Account", "Runs a second", "CPU per run, ms", "Against none"], rows)


def history(figures: Figures) -> str:
    if not (figure := figures.get("history")):
        return ""
    rows = []
    for store, store_title in STORES.items():
        for shape, shape_title in SHAPES.items():
            for size, tasks in task_counts(figure.sizes).items():
                series = [f"{store}.{shape}.{size}.{meter}" for meter in ("cpu_ms", "peak_mb")]
                if series[0] in figure.samples:
                    rows.append([store_title, f"{tasks:,} {shape_title}", *map(figure.spread, series)])
    return table(["Store", "Settled tasks", "CPU of the first run, ms", "Peak memory, MB"], rows)


def conversation(figures: Figures) -> str:
    if not (figure := figures.get("conversation")):
        return ""
    rows = []
    for name, (title, baseline_title) in _CONVERSATION.items():
        measured = [figure.spread(f"{name}.{series}") for series in ("tokens", "cpu_ms", "ratio")]
        baseline = [figure.spread(f"{name}.baseline_{series}") for series in ("tokens", "cpu_ms")]
        rows += [[title.format(**vars(figure.sizes)), *measured], [baseline_title, *baseline, ""]]
    return table(["Message", "Prompt tokens", "CPU, ms", "Against the next row"], rows)


def attachments(figures: Figures) -> str:
    if not (figure := figures.get("attachments")):
        return ""
    total = figure.sizes.attachments
    storing = figure.samples["storing_mb"]
    reading = figure.samples["reading_mb"]
    megabytes = {
        "Memory of an empty daemon": figure.median("empty_mb"),
        f"After storing {total // 10:,} MB": storing[0],
        f"After storing {total // 2:,} MB": storing[4],
        f"After storing {total:,} MB": storing[-1],
        "The peak until then": figure.median("peak_mb"),
        "After a restart on that store": figure.median("restarted_mb"),
        f"After reading back {total // 10:,} MB": reading[0],
        f"After reading back {total:,} MB": reading[-1],
        "The store on disk": figure.median("store_mb"),
    }
    return table(["Figure", "MB"], [[title, number(value)] for title, value in megabytes.items()])


def setting(figures: Figures) -> str:
    """One row for each fact, or one for each of its values where the figures differ."""
    facts: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, figure in figures.items():
        for fact, value in {"Date": figure.date, "Hardware": figure.hardware, **figure.versions}.items():
            facts[fact][value].append(name)
    rows = [
        [fact, value if len(values) == 1 else f"{value} ({', '.join(names)})"]
        for fact, values in facts.items()
        for value, names in values.items()
    ]
    return table(["", "Measured with"], rows)
