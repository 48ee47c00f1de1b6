"""The HTTP service on free ports: in this process with no scheduler, or as `updater serve`."""

from contextlib import closing, contextmanager

import requests
from prometheus_client.parser import text_string_to_metric_families

from tests.support.world import wait_for
from updater.jobs.scheduler import Scheduler
from updater.local.server import free_port
from updater.services import Services
from updater.web.server import serving


class Service:
    def __init__(self):
        self.api_port = self.admin_port = free_port()
        while self.admin_port == self.api_port:
            self.admin_port = free_port()
        self.ports = {"HTTP_PORT": self.api_port, "ADMIN_PORT": self.admin_port}
        self.url = f"http://127.0.0.1:{self.api_port}"
        self.process = None

    def get(self, path, headers=None, **parameters):
        return requests.get(self.url + path, parameters, headers=headers, timeout=60)

    def push(self, **event):
        return requests.post(f"{self.url}/events", json=event, timeout=60)

    def counts(self, name, start, end, resolution):
        reply = self.get(f"/events/{name}", start=start, end=end, resolution=resolution)
        assert reply.status_code == 200, reply.text
        return [(bucket["timestamp"], bucket["count"]) for bucket in reply.json()]

    def admin(self, path):
        return requests.get(f"http://127.0.0.1:{self.admin_port}{path}", timeout=60)

    def metrics(self):
        """Values by name, followed by the labels' values where there are any: `gkm_roll_geokrety:missing`."""
        families = text_string_to_metric_families(self.admin("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return {":".join([sample.name, *sample.labels.values()]): sample.value for sample in samples}

    def is_up(self):
        assert self.process.popen.poll() is None, self.process.stderr
        return "health and metrics on port" in self.process.stderr

    def wait_for_run(self):
        wait_for(lambda: self.is_up() and "The next run is at" in self.process.stderr)


@contextmanager
def in_process(world, scheduler=None, **variables):
    service = Service()
    with serving(Services(world.settings(**service.ports, **variables)), scheduler):
        yield service


@contextmanager
def unstarted_scheduler(world, **variables):
    with closing(Services(world.settings(**variables))) as services:
        yield Scheduler(services)


def spawned(world, **variables):
    """The world ends the process, unless the test does."""
    service = Service()
    service.process = world.spawn("serve", **service.ports, **variables)
    wait_for(service.is_up)
    return service
