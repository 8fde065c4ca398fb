import os
import threading

import pytest
from hypothesis import settings

from tests.support.gateway import Gateway
from tests.support.servers import Postgres, Redis
from tests.support.sink import Sink

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"Nothing may be skipped under CI: {report.longrepr}"
    return report


@pytest.fixture
def new_gateway(tmp_path):
    """Makes gateways in one folder. They are killed when the test ends."""
    made = []

    def make(**options):
        made.append(Gateway(tmp_path, **options))
        return made[-1]

    yield make
    for each in made:
        each.kill()


@pytest.fixture
def gateway(new_gateway):
    """Not yet started: call `gateway.start(tables)`."""
    return new_gateway()


@pytest.fixture
def new_sink():
    made = []

    def make():
        made.append(Sink())
        return made[-1]

    yield make
    for each in made:
        each.stop()


@pytest.fixture
def sink(new_sink):
    return new_sink().start()


@pytest.fixture(scope="session")
def postgres():
    server = Postgres().start()
    yield server
    server.remove()


@pytest.fixture
def redis_server(tmp_path):
    server = Redis(tmp_path).start()
    yield server
    server.crash()


@pytest.fixture
def gate(sink):
    """The sink answers only once this is set."""
    opened = threading.Event()
    sink.answer = lambda arrival: opened.wait(60) and 200
    yield opened
    opened.set()
