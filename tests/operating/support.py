"""What the tests of a changing daemon share."""

import os

RELOADED = "the config was reloaded"
REFUSED = "the config was not reloaded, and nothing has changed"


def key_of(seen):
    return seen.headers.get("x-api-key") or seen.headers["authorization"].removeprefix("Bearer ")


def token(name, scope="control"):
    return {"name": name, "token": f"secret-of-{name}", "scopes": [scope]}


class Mount:
    """A folder as Kubernetes mounts a Secret: each file is a link into `..data`, which is a link that is swapped."""

    def __init__(self, folder, **files):
        self.folder, self._files, self._versions = folder, {}, 0
        folder.mkdir()
        self.swap(**files)
        for name in files:
            (folder / name).symlink_to(f"..data/{name}")

    def __getitem__(self, name):
        return str(self.folder / name)

    def swap(self, **files):
        self._files |= files
        self._versions += 1
        (version := self.folder / f"..{self._versions}").mkdir()
        for name, text in self._files.items():
            (version / name).write_text(text)
        (self.folder / "..data_tmp").symlink_to(version.name)
        os.replace(self.folder / "..data_tmp", self.folder / "..data")
