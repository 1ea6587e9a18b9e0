"""Starts what is configured. Prometheus and OpenTelemetry are imported only then."""

import contextlib
import os
import socket
from collections.abc import Mapping

import structlog

from toolnexus_sidecar.config.telemetry import otlp_protocol
from toolnexus_sidecar.engine.engine import Engine
from toolnexus_sidecar.engine.observer import Observer
from toolnexus_sidecar.models.base import Model
from toolnexus_sidecar.telemetry.task_log import TaskLog

_log = structlog.get_logger()


def observers(models: Mapping[str, Model], held: contextlib.AsyncExitStack) -> list[Observer]:
    """The log of tasks, and traces. `held` gets what must last as long as the daemon."""
    if protocol := otlp_protocol(os.environ):
        # These variables are often set for a whole machine or pod, so they are no reason to refuse to start.
        try:
            from toolnexus_sidecar.telemetry.otlp import exporting

            return [TaskLog(tracing=True), held.enter_context(exporting(protocol, models))]
        except ImportError:
            _log.error("tracing is off", error='it needs an extra: in a checkout, run pip install ".[otel]"')
        except Exception as error:
            _log.error("tracing is off", error=str(error))
    return [TaskLog(tracing=False)]


def serving_metrics(listener: socket.socket, engine: Engine) -> contextlib.AbstractAsyncContextManager[None]:
    """Counts the engine's work from now on, and serves HTTP within the context."""
    from toolnexus_sidecar.telemetry.metrics import Metrics
    from toolnexus_sidecar.telemetry.web import serving_http

    metrics = Metrics(engine.models)
    engine.add_observer(metrics)
    return serving_http(listener, engine, metrics)
