"""Putting a workflow into n8n with its credentials. Nothing that is there already is overwritten."""

import asyncio
import copy
from typing import Any

from oncehook.config import Destination, Settings
from oncehook.delivery.destinations.url import build_client
from oncehook.model import Problem
from oncehook.n8n.address import WebhookAddress, method_of
from oncehook.n8n.api import Api
from oncehook.n8n.doctor import registered_methods
from oncehook.n8n.graph import Json, Node, Workflow
from oncehook.n8n.parts import TOKEN_LINE, credential_name, secret_header
from oncehook.n8n.roles import from_oncehook, methods_of

# The API refuses a workflow with anything else, and the editor's downloads have more.
_SETTINGS = (
    *("executionOrder", "errorWorkflow", "timezone", "executionTimeout", "callerPolicy", "callerIds"),
    *("saveExecutionProgress", "saveManualExecutions", "saveDataErrorExecution", "saveDataSuccessExecution"),
)
_SECONDS_TO_REGISTER = 30


async def publish(settings: Settings, workflow: Workflow, api_key: str) -> tuple[bool, str]:
    """Returns whether anything changed, and a sentence that says what."""
    hooks = {node: _destination_of(settings, node) for node in workflow.of_kind("webhook") if from_oncehook(node)}
    if not hooks:
        raise Problem("This workflow has no Webhook node for oncehook. Adapt it first with `oncehook n8n import`.")
    destination, address = next(iter(hooks.values()))
    async with build_client(destination, address.base) as client:
        secrets = {node: _header_credential(each) for node, (each, _) in hooks.items()}
        api = Api(client, address.base, api_key, [each["value"] for each in secrets.values()])
        present = await _serving(api, list(hooks))
        if present and present.raw.get("active"):
            return False, f'The workflow "{present.name}" is published already. Nothing was changed.'
        if present and _outline(present) != _outline(workflow):
            return False, f'The workflow "{present.name}" was edited, so nothing was changed. Publish it in n8n.'
        identifier = present.raw["id"] if present else await _create(api, workflow, secrets)
        await api.call("POST", f"workflows/{identifier}/activate", {})
    for _ in range(_SECONDS_TO_REGISTER * 10):  # it takes effect a moment after the call returns
        if await registered_methods(destination, address) != set():
            return True, f'Published the workflow "{workflow.name}", with its credential.'
        await asyncio.sleep(0.1)
    raise Problem(f'n8n took the workflow "{workflow.name}", but does not serve its webhook. See the log of n8n.')


def _destination_of(settings: Settings, hook: Node) -> tuple[Destination, WebhookAddress]:
    for name, destination in settings.destinations.items():
        address = WebhookAddress.of(destination)
        if address and address.path == hook.word("path") and method_of(destination) in methods_of(hook):
            if not secret_header(destination):
                raise Problem(f"n8n needs a token from oncehook. Under [destinations.{name}], add: {TOKEN_LINE}")
            return destination, address
    raise Problem(f"No destination in the config leads to /webhook/{hook.word('path')}, the path of {hook}.")


def _header_credential(destination: Destination) -> dict[str, str]:
    name = secret_header(destination)
    assert name and destination.headers
    value = destination.headers[name]
    return {"name": name, "value": value.template.fill({}) + "".join(secret.strip() for secret in value.secrets())}


async def _serving(api: Api, hooks: list[Node]) -> Workflow | None:
    """The workflow in n8n that has one of these webhooks; a published one if there are several."""
    wanted = {(hook.word("path"), method) for hook in hooks for method in methods_of(hook)}
    found = []
    async for raw in api.each("workflows"):
        workflow = Workflow(raw)
        for hook in () if raw.get("isArchived") else workflow.of_kind("webhook"):
            if any((hook.word("path").strip("/"), method) in wanted for method in methods_of(hook)):
                if raw.get("active") and not from_oncehook(hook):
                    raise Problem(
                        f'The workflow "{workflow.name}" serves /webhook/{hook.word("path")} already, and was left as '
                        "it is. Adapt it with `oncehook n8n import`, or give the destination another path."
                    )
                found += [workflow] if from_oncehook(hook) else []
    return max(found, key=lambda workflow: bool(workflow.raw.get("active")), default=None)


def _outline(workflow: Workflow) -> dict[str, Any]:
    return {name: (node.kind, node.text) for name, node in workflow.nodes.items()}


async def _create(api: Api, workflow: Workflow, secrets: dict[Node, dict[str, str]]) -> str:
    known = {each.get("name"): each["id"] async for each in api.each("credentials")}
    nodes = {name: copy.deepcopy(node.raw) for name, node in workflow.nodes.items()}
    for hook, data in secrets.items():
        name = credential_name(hook.word("path"))
        credential: Json = {"name": name, "type": "httpHeaderAuth", "data": data}
        if name in known:  # left by a workflow that was deleted, perhaps with an older token
            await api.call("PATCH", f"credentials/{known[name]}", credential)
        else:
            known[name] = (await api.call("POST", "credentials", credential))["id"]
        nodes[hook.name]["credentials"] = {"httpHeaderAuth": {"id": known[name], "name": name}}
    settings = {name: value for name, value in (workflow.raw.get("settings") or {}).items() if name in _SETTINGS}
    body = {"name": workflow.name, "nodes": list(nodes.values()), "settings": settings}
    created = await api.call("POST", "workflows", {**body, "connections": workflow.raw.get("connections") or {}})
    return str(created["id"])
