"""The daemon's memory as its store fills with attachments, and as they are read back after a restart."""

from benchmarks.processes import Failed, resident_mb
from benchmarks.rig import Rig, Samples, stored_bytes


def attachments(rig: Rig) -> Samples:
    tenth = rig.sizes.attachments // 10
    starts = range(0, tenth * 10, tenth)
    folder = rig.folder()
    samples: Samples = {"storing_mb": [], "reading_mb": []}
    sent_bytes = 0.0
    with rig.sidecar(folder=folder) as sidecar:
        samples["empty_mb"] = [resident_mb(sidecar.pid)]
        sidecar.start_profilers()
        for first in starts:
            sent_bytes += sidecar.driver.do("attach", first=first, count=tenth)["bytes"]
            samples["storing_mb"].append(resident_mb(sidecar.pid))
        samples["peak_mb"] = [resident_mb(sidecar.pid, peak=True)]
    if stored_bytes(folder) < sent_bytes:
        raise Failed("the store is smaller than the attachments that it was sent")
    samples["store_mb"] = [stored_bytes(folder) / 1e6]
    with rig.sidecar(folder=folder) as sidecar:
        samples["restarted_mb"] = [resident_mb(sidecar.pid)]
        for first in starts:
            sidecar.driver.do("read", first=first, count=tenth)
            samples["reading_mb"].append(resident_mb(sidecar.pid))
    return samples
