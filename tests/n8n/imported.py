import json
import tomllib

from oncehook.config import load_settings
from oncehook.n8n.adopting import adopt
from oncehook.n8n.graph import Workflow
from tests.n8n.workflows import flow


class Imported:
    def __init__(self, *lines, workflow=None):
        adoption = adopt(Workflow(workflow or flow("Shop", *lines)), "http://n8n:5678/", "https://hooks.example")
        self.config, self.to_do = adoption.config, "\n".join(adoption.to_do)
        self.copy = Workflow(adoption.workflow)
        tables = tomllib.loads(adoption.config)
        self.sources, self.destinations = tables["sources"], tables["destinations"]
        self.source, self.destination = next(iter(self.sources.values())), next(iter(self.destinations.values()))

    def after(self, name="Webhook"):
        return [each.name for each in self.copy.after(self.copy.nodes[name])]

    def settings(self, folder):
        (folder / "oncehook.toml").write_text(self.config)
        return load_settings(folder / "oncehook.toml")

    def holds(self, text):
        return text in self.config + self.to_do + json.dumps(self.copy.raw)
