"""How a Webhook node and the nodes after it know their sender, as a source's settings."""

import json
import re
from typing import Any

from oncehook.n8n.adopting.scripts import terms_of, text_of
from oncehook.n8n.adopting.tables import Route
from oncehook.n8n.checks import TIME_HEADER, Check, credential_path
from oncehook.n8n.graph import Node, Workflow
from oncehook.n8n.roles import is_pure
from oncehook.n8n.tracing import Trace, listed, steps_of, trace_at, trace_code
from oncehook.verify import preset_info
from oncehook.verify.catalog import preset_names
from oncehook.verify.sender import preset_sender

_ALGORITHMS = ("sha256", "sha1", "sha384", "sha512", "md5")
_THE_BODY = re.compile(r"(?i)‹body›|raw|binary|buffer|\bbody\b|payload")
# Headers that several senders sign in, and the word in a workflow that tells which one is meant.
_SHARED = {"x-hub-signature-256": {"github": "github", "whatsapp": "whatsapp"}}


def use_preset(route: Route, name: str, variable: str | None = None) -> None:
    info = preset_info(name)
    route.source["preset"] = name
    if info.secret:
        route.source["secret"] = route.secret(info.secret, variable=variable)
    for setting, what in info.needs.items():
        if setting.startswith("values."):
            route.source[setting] = route.secret(what, setting.removeprefix("values."))
        else:
            route.to_do.append(f"Set {setting} under [sources.{route.name}]: {what}")


def carry_authentication(route: Route, hook: Node) -> None:
    """An export names the credential and holds none of its content."""
    kind = hook.word("authentication", "none")
    where = f"from the credential of {hook}"
    if kind == "headerAuth":
        route.source["auth.token"] = {"header": "", "secret": route.secret(f"the Value {where}.", "TOKEN")}
        route.to_do.append(f"Fill in auth.token.header under [sources.{route.name}]: the Name {where}.")
    elif kind == "basicAuth":
        route.source["auth.basic"] = {"user": "", "password": route.secret(f"the Password {where}.", "PASSWORD")}
        route.to_do.append(f"Fill in auth.basic.user under [sources.{route.name}]: the User {where}.")
    elif kind == "jwtAuth":
        secret = route.secret(f"the Secret or Public Key {where}.", "JWT_KEY")
        route.source["auth.jwt"] = {"algorithms": ["HS256"], "secret": secret}
        route.to_do.append(f"Compare auth.jwt.algorithms under [sources.{route.name}] with the Algorithm {where}.")
    elif kind != "none":
        route.to_do.append(f"oncehook has no match for the authentication {kind} of {hook}. Give the source a check.")
    if addresses := hook.words("options.ipWhitelist"):
        route.source["addresses"] = addresses
        route.to_do.append("If a proxy stands before oncehook, name it in server.trusted_proxies, for the allow-list.")


def carry_check(route: Route, workflow: Workflow, check: Check) -> bool:
    """Returns whether the source now makes this check."""
    if check.kind == "age":
        return _carry_age(route, check)
    path = credential_path(check.compared)
    if path is None or check.node.kind == "jwt":
        return False
    root, *steps = steps_of(f".{path}")
    place = {"headers": {"header": steps[0].lower()}, "query": {"query": steps[0]}}.get(root, {"field": path})
    variable = re.search(r"\$env\.(\w+)", f"{check.node.text} {check.compared.script}")
    named = variable and variable[1]
    if check.kind == "token":
        looked_up = not all(map(is_pure, check.compared.makers))
        if "auth.token" in route.source or looked_up or len(check.node.rows("rules.values")) > 1:
            return False
        prefix = {"prefix": "Bearer "} if "Bearer " in check.node.text else {}
        secret = route.secret(f"the token that {check.node} compares with.", "TOKEN", named)
        route.source["auth.token"] = {**place, **prefix, "secret": secret}
    elif "secret" in route.source:
        return False
    elif preset := _preset_for(place.get("header", ""), workflow):
        use_preset(route, preset, named)
    elif signature := _signature(workflow, check):
        route.source["secret"] = route.secret(f"the secret that {check.node} signs with.", variable=named)
        route.source |= {f"signature.{name}": value for name, value in {**place, **signature}.items()}
    else:
        return False
    return True


def hand_token_on(route: Route, reader: Node) -> None:
    """For a node that still reads it. A delivery leaves the sender's token out, unless it is in the body."""
    token = route.source["auth.token"]
    if token.get("header", "authorization") != "authorization":
        prefix = {"prefix": token["prefix"]} if "prefix" in token else {}
        route.destination[f"headers.{json.dumps(token['header'])}"] = token["secret"] | prefix
    elif "field" not in token:
        route.to_do.append(f"{reader} reads the sender's token, which oncehook does not hand on. Change that first.")


def _carry_age(route: Route, check: Check) -> bool:
    if "signature.algorithm" in route.source and (stamp := TIME_HEADER.search(check.compared.script)):
        route.source.setdefault("signature.timestamp_header", steps_of(stamp[1])[0])
    return "preset" in route.source or "signature.timestamp_header" in route.source


def _preset_for(header: str, workflow: Workflow) -> str | None:
    """Only where the header carries the sender's name: X-Signature is many senders' own."""
    words = " ".join([workflow.name, *(f"{node.name} {node.kind} {node.text}" for node in workflow.nodes.values())])
    if header in _SHARED:
        meant = [preset for preset, word in _SHARED[header].items() if word in words.lower()]
        return meant[0] if len(meant) == 1 else None
    for name in preset_names():
        named = name in header or (name, header[:5]) == ("woocommerce", "x-wc-")
        if named and any((each.header or "").lower() == header for each in preset_sender(name).signature):
            return name
    return None


def _signature(workflow: Workflow, check: Check) -> dict[str, Any] | None:
    signer = check.node
    if signer.kind == "crypto":
        algorithm = signer.word("type", "MD5" if signer.raw.get("typeVersion") == 1 else "SHA256").lower()
        encoding = signer.word("encoding", "hex")
        signed = Trace("‹body›") if signer.get("binaryData") else trace_at(workflow, signer, "value")
    elif "hmac.new(" in signer.code:
        _, message, digest_name, *_ = *listed(signer.code.partition("hmac.new(")[2]), "", ""
        algorithm = re.sub(r"""digestmod|hashlib|\W""", "", digest_name)
        encoding = "hex" if "hexdigest" in signer.code else "base64"
        signed = trace_code(workflow, signer, message)
    else:
        named = re.search(r"""createHmac\(\s*["']([\w-]+)""", signer.code)
        updates = re.findall(
            r"\.update\(((?:[^()\n]|\([^()\n]{0,200}\)){1,300}?)(?:,\s*['\"][\w-]+['\"])?\)", signer.code
        )
        algorithm = named[1].lower().replace("-", "") if named else ""
        digest = re.search(r"""\.digest\(\s*["'](\w+)""", signer.code)
        encoding = digest[1] if digest else "hex"
        signed = trace_code(workflow, signer, " + ".join(updates))
    layout = _layout(signed.script)
    if algorithm not in _ALGORITHMS or layout is None or signer.word("action", "hmac") != "hmac":
        return None
    prefix = re.search(r"""['"`]\^?(sha\d+=|v\d[=,])|/\^(sha\d+=)""", f"{check.compared.script} {signer.code}")
    prefixed = {"prefix": prefix[1] or prefix[2]} if prefix else {}
    return {"algorithm": f"hmac-{algorithm}", "encoding": encoding, **prefixed, **layout}


def _layout(script: str) -> dict[str, str] | None:
    """What is signed, if it is the body with at most a timestamp header and fixed text around it."""
    signs, settings = "", {}
    for term in terms_of(script):
        if (text := text_of(term)) is not None:
            signs += text
        elif stamp := TIME_HEADER.fullmatch(term[1:-1]):
            signs, settings = signs + "{timestamp}", {"timestamp_header": steps_of(stamp[1])[0]}
        elif _THE_BODY.search(term) and not re.search(r"‹body[.\[]|sort|replace", term):
            signs += "{body}"
        else:
            return None
    if signs.count("{body}") != 1:
        return None
    return settings if signs == "{body}" else {**settings, "signs": signs}
