"""Prometheus metrics. No label contains anything that a client wrote."""

import os
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from tagcast.serving.reloader import ModelReloader

# Set before prometheus_client is imported, it names the directory where workers share counts.
_MULTIPROCESS_DIRECTORY_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
_LATENCY_METRIC = "tagcast_request_seconds"
_BUCKETS = (0.00025, 0.0005, 0.001, 0.0015, 0.002, 0.003, 0.005, 0.01, 0.025, 0.05, 0.1, 0.3, 1, 5)


class Latency(NamedTuple):
    """The latency of one route."""

    request_count: int
    median_seconds: float
    p99_seconds: float


class ServerMetrics(Collector):
    """Request counts and latencies, summed over workers, and the state of this worker's model."""

    def __init__(self, reloader: ModelReloader) -> None:
        self._reloader = reloader
        self._registry = worker_registry = CollectorRegistry()
        if os.environ.get(_MULTIPROCESS_DIRECTORY_VARIABLE):
            MultiProcessCollector(self._registry)
            worker_registry = CollectorRegistry()
        counter = Counter(
            "tagcast_requests", "Requests answered.", ["route", "status"], registry=worker_registry
        )
        histogram = Histogram(
            _LATENCY_METRIC, "Latency.", ["route"], registry=worker_registry, buckets=_BUCKETS
        )
        self._get_counter, self._get_histogram = cache(counter.labels), cache(histogram.labels)
        self._registry.register(self)

    def record_request(self, route: str, status: int, latency_seconds: float) -> None:
        """Count one response. `route` is the path template, not the requested path."""
        self._get_counter(route, status).inc()
        self._get_histogram(route).observe(latency_seconds)

    def render_text(self) -> bytes:
        """Return every metric in Prometheus's text format."""
        return generate_latest(self._registry)

    def get_latency(self, route: str) -> Latency | None:
        """Return the latency since the start, interpolated within buckets, or None if unused."""
        buckets = sorted(
            (min(float(sample.labels["le"]), _BUCKETS[-1]), sample.value)
            for family in self._registry.collect()
            for sample in family.samples
            if sample.name == f"{_LATENCY_METRIC}_bucket" and sample.labels["route"] == route
        )
        if not buckets or not buckets[-1][1]:
            return None
        bounds, counts = zip((0.0, 0.0), *buckets, strict=True)
        median, p99 = np.interp([0.5 * counts[-1], 0.99 * counts[-1]], counts, bounds)
        return Latency(int(counts[-1]), median, p99)

    def collect(self) -> Iterator[Metric]:
        """Yield the gauges of this worker's reloader."""
        reloader, recommender = self._reloader, self._reloader.loaded
        yield GaugeMetricFamily(
            "tagcast_in_step",
            "1 while the model is synchronized with the champion and the store.",
            not reloader.problem,
        )
        if recommender and reloader.store_read_at:
            yield GaugeMetricFamily("tagcast_release", "The loaded release.", recommender.version)
            yield GaugeMetricFamily(
                "tagcast_revision", "The observed store revision.", recommender.revision
            )
            yield GaugeMetricFamily(
                "tagcast_store_read_timestamp_seconds",
                "The time of the last successful read of the store.",
                reloader.store_read_at.timestamp(),
            )
