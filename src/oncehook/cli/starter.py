"""`oncehook init`"""

import json
import re
import secrets
from typing import Annotated

import typer

from oncehook.cli import gateway
from oncehook.cli.common import DEFAULT_CONFIG, ConfigPath
from oncehook.model import Problem

_SERVER = """\
[server]
listen = "127.0.0.1:8470"
store = "oncehook.db"
# public_url = "https://hooks.example.com"  # where senders reach it, through your TLS proxy
"""
_PLAIN_SOURCE = """\
[sources.orders]
secret = { env = "ORDERS_SECRET" }
key = ["{{ body.id }}"]  # what stays the same when the sender retries, and differs between events
type = "{{ body.type }}"
to = ["DESTINATION"]

[sources.orders.signature]
algorithm = "hmac-sha256"
header = "X-Signature"
encoding = "hex"
timestamp_header = "X-Timestamp"
signs = "{timestamp}.{body}"
"""
_N8N_DESTINATION = """\
[destinations.n8n]
url = %s
headers.Authorization = { env = "N8N_WEBHOOK_TOKEN", prefix = "Bearer " }
"""
_EXAMPLE_DESTINATION = """\
[destinations.example]
handler = "oncehook.starter:show"  # prints each event. To reach n8n, replace this line with:
# url = "http://127.0.0.1:5678/webhook/orders"
"""


def init(
    preset: Annotated[str | None, typer.Option(help="A known sender; see `oncehook presets list`.")] = None,
    url: Annotated[str | None, typer.Option(help="Where to deliver, such as an n8n webhook's URL.")] = None,
    serve: Annotated[bool, typer.Option("--serve", help="Then run the gateway.")] = False,
    config: ConfigPath = DEFAULT_CONFIG,
) -> None:
    """Write a starter config, and a .env with its secret."""
    from oncehook.config.loading import command_line, environment, save_variable
    from oncehook.config.values import check_url

    if config.exists():
        raise Problem(f"{config} exists already, and was left as it is. Edit it, or name a new file with --config.")
    if url is not None:
        check_url(url := url.strip())
    source, variable, advice = _preset_source(preset) if preset else (_PLAIN_SOURCE, "ORDERS_SECRET", [])
    destination = _N8N_DESTINATION % json.dumps(url, ensure_ascii=False) if url else _EXAMPLE_DESTINATION
    source = source.replace("DESTINATION", "n8n" if url else "example")
    folder, env_file = config.parent, config.parent / ".env"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        known = environment(folder)
        if variable and variable not in known:
            # A known sender issues its own secret. A made-up one would only get its requests rejected.
            save_variable(folder, variable, "" if preset else secrets.token_urlsafe(32))
            told = f"Put the secret into {env_file}, after {variable}=." if preset else f"Its secret is in {env_file}."
            advice.insert(0, told)
        if url:
            if "N8N_WEBHOOK_TOKEN" not in known:
                save_variable(folder, "N8N_WEBHOOK_TOKEN", secrets.token_urlsafe(32))
            advice.append(f"For a workflow that fits it: {command_line('n8n workflow n8n', config)}")
        config.write_text("\n".join((_SERVER, source, destination)), encoding="utf-8")
    except OSError as error:
        raise Problem(f"Cannot write {error.filename}: {error.strerror}.") from None
    print(f"Wrote {config}.", *advice, sep="\n", flush=True)
    if serve:
        gateway.serve(config=config)
    else:
        print(f"Then start the gateway: {command_line('serve', config)}")


def _preset_source(preset: str) -> tuple[str, str | None, list[str]]:
    """The source's table, the variable for its secret, and what is left for the user to do."""
    from oncehook.verify import preset_info

    info = preset_info(preset.strip().lower())
    variable = re.sub(r"\W", "_", info.name).upper() + "_SECRET" if info.secret else None
    lines = [f"[sources.{info.name}]", f'preset = "{info.name}"']
    lines += [f'secret = {{ env = "{variable}" }}'] if variable else []
    lines += ['to = ["DESTINATION"]', *(f'# {name} = ""  # {what}' for name, what in info.needs.items())]
    advice = [f"Where to find it: {info.secret}"] if variable else []
    advice += [f"Set {name} in the config: {what}" for name, what in info.needs.items()]
    return "\n".join(lines) + "\n", variable, advice
