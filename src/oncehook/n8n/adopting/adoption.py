"""Going through a workflow's entries, and deciding for each what oncehook takes over."""

import json
import math
from dataclasses import dataclass
from urllib.parse import quote

from oncehook.model import Problem
from oncehook.n8n import parts, roles
from oncehook.n8n.adopting import keys, senders
from oncehook.n8n.adopting.answers import RELAYABLE, Answer, fixed_answer, immediate_answer
from oncehook.n8n.adopting.pruning import Pruning
from oncehook.n8n.adopting.tables import Route, comment, slug
from oncehook.n8n.adopting.triggers import TRIGGERS
from oncehook.n8n.canvas import COLUMN, ROW, Canvas, expression, fields, unused
from oncehook.n8n.checks import age_checks, checks, credential_path
from oncehook.n8n.deduplications import Deduplication, deduplications
from oncehook.n8n.graph import Json, Node, Workflow
from oncehook.n8n.leaks import secrets_in

_KEPT_OPTIONS = ("rawBody", "binaryData", "binaryPropertyName", "onlyRunIf")
_DELIVERABLE = ("GET", "POST", "PUT", "PATCH", "DELETE")


@dataclass
class Adoption:
    config: str
    workflow: Json
    removed: list[str]
    to_do: list[str]  # what could not be carried over


def adopt(workflow: Workflow, n8n_url: str, public_url: str) -> Adoption:
    return _Adopting(workflow, n8n_url.rstrip("/"), public_url.rstrip("/")).run()


class _Adopting:
    def __init__(self, workflow: Workflow, n8n_url: str, public_url: str) -> None:
        self.workflow, self.n8n_url, self.public_url = workflow, n8n_url, public_url
        name = f"{workflow.name[:110]} (from oncehook)"
        self.canvas = Canvas(name, workflow.raw["nodes"], workflow.raw.get("connections"))
        self.pruning = Pruning(workflow, self.canvas)
        self.checks = [check for check in checks(workflow) if check.gate]
        gates = {check.gate for check in self.checks}
        self.checks += [check for check in age_checks(workflow) if check.gate not in gates]
        self.deduplications = [each for each in deduplications(workflow) if each.stops_repeats]
        # n8n finishes one branch before it starts a lower one, so what is put below this runs last.
        self.bottom = max((node.position[1] for node in workflow.nodes.values()), default=0)
        self.routes: dict[str, Route] = {}
        self.reporting: list[str] = []  # Webhook nodes whose executions end with a report
        self.to_do: list[str] = []

    def run(self) -> Adoption:
        for node in self.workflow.enabled:
            if node.kind == "webhook":
                self._adopt_webhook(node)
            elif node.kind in TRIGGERS:
                self._adopt_trigger(node)
            elif roles.starts_by_itself(node):
                self.canvas.nodes[node.name]["disabled"] = True
                self.to_do.append(f"{node} is off in the copy, or both would run. Turn it on when the original is off.")
        if not self.routes:
            known = ", ".join(trigger.preset for trigger in TRIGGERS.values())
            raise Problem(f'"{self.workflow.name}" has no Webhook node, and no trigger for one of: {known}.')
        removed = self.pruning.carry_out()
        settings = self.workflow.raw.get("settings")
        settings = dict(settings) if isinstance(settings, dict) else {}
        self._add_reports(settings)
        for node in filter(secrets_in, map(Node, self.canvas.nodes.values())):
            self.to_do.append(f"{node} holds a secret, and so does the copy. Move it into a credential.")
        config = comment(f'For the n8n workflow "{self.canvas.name}".')
        config += "\n".join(route.as_toml() for route in self.routes.values())
        to_do = [*(line for route in self.routes.values() for line in route.to_do), *self.pruning.to_do, *self.to_do]
        return Adoption(config, self.canvas.export(settings), removed, list(dict.fromkeys(to_do)))

    def _new_route(self, wish: str, path: str, entry: Node) -> Route:
        name = unused(slug(wish), self.routes, "-")
        route = self.routes[name] = Route(name, destination={"url": f"{self.n8n_url}/webhook/{quote(path)}"})
        if waits := [roles.seconds_waited(node) for node in self.workflow.following(entry) if roles.pauses(node)]:
            hours = 1 + math.ceil(sum(filter(None, waits)) / 3600)
            route.destination |= {"confirm": "callback", "confirm_within": f"{hours}h"}
            if None in waits:
                self.to_do.append(
                    f"The workflow waits. If for over {hours}h, raise destinations.{name}.confirm_within."
                )
        return route

    def _adopt_webhook(self, hook: Node) -> None:
        if roles.from_oncehook(hook):
            raise Problem(f"{hook} takes its requests from oncehook already. Import the original workflow.")
        path = hook.word("path").strip("/") or str(hook.raw.get("webhookId", ""))
        if not path or not path.isprintable() or path.startswith("=") or ":" in path:
            fix = "Give it a fixed path, pass values in the query, and import again."
            raise Problem(
                f"The path of {hook} is missing, computed or has a :parameter, which no source can have. {fix}"
            )
        methods = roles.methods_of(hook)
        if unusable := set(methods) - set(_DELIVERABLE):
            raise Problem(f"{hook} listens for {', '.join(sorted(unusable))}, which carries no event. Remove that.")
        # A path of its own lets the copy be published beside the original, which makes moving back easy.
        new_path = f"{path}-oncehook"
        callback = any(map(roles.pauses, self.workflow.after(hook)))
        routes = []
        for output, method in enumerate(methods):
            route = self._new_route(path, new_path, hook)
            route.source = {"path": f"/webhook/{quote(path)}", "method": method}
            route.destination |= {} if method == "POST" else {"method": method}
            self._carry_guards(route, hook, set(self.workflow.after(hook, output)))
            routes.append(route)
        options = {name: value for name in _KEPT_OPTIONS if (value := hook.get(f"options.{name}")) is not None}
        listening = {"httpMethod": methods, "multipleMethods": True} if len(methods) > 1 else {"httpMethod": methods[0]}
        parameters = {**listening, "options": options, **self._carry_answer(routes, hook, callback)}
        parts.put_webhook(self.canvas, hook.name, hook.position, new_path, parameters, callback)
        self.reporting += [hook.name] if callback else []
        for option in ("allowedOrigins", "responseHeaders"):
            if hook.get(f"options.{option}"):
                self.to_do.append(f"The option {option} of {hook} was left out: oncehook answers the sender.")

    def _carry_guards(self, route: Route, hook: Node, reached: set[Node]) -> None:
        senders.carry_authentication(route, hook)
        own = [check for check in self.checks if check.node in reached]
        for check in own:
            if not senders.carry_check(route, self.workflow, check):
                route.to_do.append(
                    f"The check in {check.node} was not understood, so the copy keeps it. Describe it under "
                    f"[sources.{route.name}], then delete it there."
                )
                continue
            self.pruning.drop_check(check)
            if check.kind == "token":
                for reader in self.pruning.readers_of(credential_path(check.compared) or "", hook):
                    senders.hand_token_on(route, reader)
        # With a check that was not understood the source has none, and oncehook does not start until it gets one.
        checked = any(check.kind != "age" for check in own) or "addresses" in route.source
        if not checked and hook.word("authentication", "none") == "none":
            route.source["unverified"] = True
            route.to_do.append(
                f"Nothing checked who sends to {hook}. Replace unverified = true with a preset or check."
            )
        self._carry_key(route, reached)

    def _carry_key(self, route: Route, reached: set[Node]) -> None:
        replaced: list[Deduplication] = []
        for each in (each for each in self.deduplications if each.node in reached):
            reason = keys.why_it_stays(self.workflow, each)
            if not reason and replaced and each.key.paths != replaced[0].key.paths:
                reason = f"its key is not that of {replaced[0].node}"
            if reason:
                route.to_do.append(
                    f"{each.gate} was kept, because {reason}. A retry after {each.record} may skip the nodes that "
                    "follow. Remove it if it only stops duplicates."
                )
            else:
                self.pruning.drop_deduplication(each)
                replaced.append(each)
        if replaced and (key := keys.key_of(self.workflow, replaced[0])):
            route.source["key"] = key
            route.source |= {"window": window} if (window := keys.window_of(replaced[0])) else {}
            route.to_do.append(f"Load the keys seen so far with `oncehook keys import`, each written as {key[0]}.")
        elif "preset" not in route.source:
            route.source["key"] = "digest" if replaced else "none"
            found = f"The key of {replaced[0].node} was not understood" if replaced else "No key was found"
            effect = "only identical bodies count as repeats" if replaced else "every copy of an event is delivered"
            route.to_do.append(
                f'{found}, so {effect}. Set one under [sources.{route.name}]: key = "{{{{ body.id }}}}".'
            )

    def _carry_answer(self, routes: list[Route], hook: Node, callback: bool) -> Json:
        """A fixed answer becomes oncehook's own. For one that the workflow works out, the sender goes on waiting."""
        mode = hook.word("responseMode", "onReceived")
        responds = [node for node in self.pruning.staying(hook) if node.kind == "respondToWebhook"]
        statuses = {node: roles.status_of(node) for node in responds}
        answers = {fixed_answer(node) for node in responds if statuses[node] < 300}
        passed_on = sorted(RELAYABLE.intersection(statuses.values()))
        varies = None in answers or len(answers) > 1
        worked_out = mode == "lastNode" or (mode == "responseNode" and (varies or bool(passed_on)))
        relayed = worked_out and not callback and not any(roles.work_left(self.workflow, node) for node in responds)
        to_repeats = self._answer_to_repeats(hook)
        for node, status in statuses.items():
            if not relayed or (status >= 300 and status not in RELAYABLE):
                self.pruning.drop_node(node)
                if status >= 400:  # the sender no longer hears of it, so a person must
                    message = {"errorMessage": f"The original workflow answered {status} here."}
                    at = (node.position[0], self.bottom + ROW)
                    self.canvas.connect(node.name, self.canvas.add(f"Fail with {status}", "stopAndError", at, message))
        if relayed:
            for route in routes:
                route.source["reply.from"] = route.name
                route.destination |= {"success_codes": passed_on} if passed_on else {}
                route.to_do.append(
                    f"The sender waits up to 10 s for the workflow's answer. If it needs none, remove reply.from "
                    f"under [sources.{route.name}]."
                )
            if mode == "responseNode":
                return {"responseMode": mode}
            return {"responseData": hook.word("responseData")} if hook.word("responseData") else {}
        if mode == "lastNode" or varies:
            self.to_do.append(f"The answer to {hook} was worked out before the work. The sender now gets oncehook's.")
        elif answer := next(iter(answers), None) or immediate_answer(hook):
            replies = {"replies.accepted": answer, "replies.duplicate": to_repeats or answer}
            for route in routes:
                route.source |= {name: each._asdict() for name, each in replies.items()}
        return {}

    def _answer_to_repeats(self, hook: Node) -> Answer | None:
        reached, staying = set(self.workflow.following(hook)), set(self.pruning.staying(hook))
        gates = [each.gate for each in self.deduplications if each.gate and each.gate in reached]
        turned_away = (node for gate in gates for node in self.workflow.following(gate) if node not in staying)
        return next(filter(None, (fixed_answer(node) for node in turned_away if node.kind == "respondToWebhook")), None)

    def _adopt_trigger(self, node: Node) -> None:
        trigger, (x, y) = TRIGGERS[node.kind], node.position
        callback = any(map(roles.pauses, self.workflow.after(node)))
        path = slug(f"{self.workflow.name} {node.name}") + "-oncehook"
        route = self._new_route(trigger.preset, path, node)
        senders.use_preset(route, trigger.preset)
        self._carry_key(route, set(self.workflow.after(node)))
        # The last of the three takes the trigger's name, so that expressions which mention it still work.
        hook = self.canvas.add("Webhook", "noOp", (0, 0))
        parts.put_webhook(self.canvas, hook, (x - 2 * COLUMN, y), path, {"httpMethod": "POST"}, callback)
        items = fields(("items", "array", expression(trigger.items(node))))
        unpack = self.canvas.add(f"As {node.name}", "set", (x - COLUMN, y), items)
        self.canvas.put(node.name, "splitOut", (x, y), {"fieldToSplitOut": "items", "options": {}})
        self.canvas.chain(hook, unpack, node.name)
        self.reporting += [hook] if callback else []
        events = [each for each in node.words(trigger.events) if each != "*" or node.kind != "telegramTrigger"]
        url, variable = f"{self.public_url}/hooks/{route.name}", route.source["secret"]["env"]
        self.to_do.append(trigger.register.format(url=url, variable=variable, events=json.dumps(events)))
        if node.get("additionalFields.download"):
            self.to_do.append(f"{node} downloaded files. Add a Telegram node with the operation Get a file.")

    def _add_reports(self, settings: Json) -> None:
        for number, hook in enumerate(self.reporting, 2):
            at = (self.canvas.nodes[hook]["position"][0] + COLUMN, self.bottom + number * ROW)
            report = parts.add_report_done(self.canvas, hook, at)
            self.canvas.nodes[report]["notes"] = "Keep this below every other node, so that it runs last."
            for output in range(max(1, len(self.canvas.outputs(hook)))):
                self.canvas.connect(hook, report, output)
            if settings.get("executionOrder") != "v1":
                settings["executionOrder"] = "v1"
                self.to_do.append("The copy runs its branches one after another (execution order v1). Check that.")
            for merge in self.workflow.of_kind("merge"):
                self.to_do.append(f'{merge} can run after "{report}". Connect "{report}" to the last node instead.')
