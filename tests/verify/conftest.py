import threading

import pytest

from oncehook.notation import bodies
from tests.verify.certificates import SenderHost


@pytest.fixture
def host(tmp_path):
    with SenderHost(tmp_path) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.gate.set()
        server.shutdown()


@pytest.fixture
def parsed_sizes(monkeypatch):
    sizes, parse = [], bodies.parse_json
    monkeypatch.setattr(bodies, "parse_json", lambda content: sizes.append(len(content)) or parse(content))
    return sizes
