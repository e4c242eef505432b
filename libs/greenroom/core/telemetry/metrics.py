"""The Prometheus endpoint, with the metrics of every service in this process."""

import contextlib
from collections.abc import Iterable, Iterator

from opentelemetry.exporter.prometheus import PrometheusMetricReader
from prometheus_client import CollectorRegistry, Metric, ProcessCollector, start_http_server

from greenroom.core.errors import WrongState
from greenroom.core.settings import Settings


class _Shared(CollectorRegistry):
    """Merges metrics of the same name: services in one process each report them, and Prometheus wants one family."""

    def collect(self) -> Iterable[Metric]:
        merged: dict[str, Metric] = {}
        for metric in super().collect():
            if merged.setdefault(metric.name, metric) is not metric:
                merged[metric.name].samples += metric.samples
        return merged.values()


_registry = _Shared()
ProcessCollector(registry=_registry)


def reader() -> PrometheusMetricReader:
    return PrometheusMetricReader(
        disable_target_info=True,
        scope_info_enabled=False,
        resource_attribute_filter=lambda key: key == "service.name",
        registry=_registry,
    )


@contextlib.contextmanager
def exposed(settings: Settings) -> Iterator[None]:
    try:
        server, _ = start_http_server(settings.metrics_port, settings.host, _registry)
    except OSError:
        raise WrongState(f"cannot serve metrics on port {settings.metrics_port}; is it in use?") from None
    with server:
        try:
            yield
        finally:
            server.shutdown()
