import threading

import pytest

from tests.differential.runtimes import Library, Sidecar
from tests.models.running import daemon_and_mock

# Those that the library speaks too.
STYLES = ("openai", "anthropic")


def models(mock):
    return {
        f"{style}-{requests}": mock.settings(style, max_concurrent_requests=requests)
        for style in STYLES
        for requests in (1, 8)
    }


@pytest.fixture(params=STYLES)
def style(request):
    return request.param


@pytest.fixture(scope="package")
def shared():
    with daemon_and_mock(models) as running:
        yield running


@pytest.fixture
def both(shared, monkeypatch):
    """Runs a scenario on the library and then on the sidecar, against one mock, and gives what each observed.

    A scenario is a generator of observations. It takes a runtime and the mock, whose `release` ends held replies.
    """
    daemon, mock = shared
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def observe(scenario, runtime):
        mock.requests.clear()
        mock.release = threading.Event()
        mock.refuses = isinstance(runtime, Sidecar)
        try:
            return list(scenario(runtime, mock))
        finally:
            mock.release.set()
            runtime.end()
            assert not mock.errors

    def run(scenario, style="openai", requests=8):
        library = observe(scenario, Library(mock, style, requests))
        return library, observe(scenario, Sidecar(daemon, f"{style}-{requests}"))

    return run
