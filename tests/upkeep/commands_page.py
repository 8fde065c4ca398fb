"""Writes docs/commands.md from the commands' own help: python -m tests.upkeep.commands_page"""

from pathlib import Path

import typer

from oncehook.cli import app

PAGE = Path(__file__).parents[2] / "docs" / "commands.md"
SHARED = ("config", "as_json", "yes")
HEAD = """\
<!-- Made from the commands' help by: python -m tests.upkeep.commands_page -->

# Commands

Each starts with `oncehook`, and takes `--help`. `oncehook --version` prints the version. A command that fails says why
on standard error and exits with 1, or with 2 if its options are wrong.
"""


def commands(group, prefix=""):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{prefix}{name} ")
        else:
            yield f"{prefix}{name}", command


def is_argument(parameter):
    return parameter.param_type_name == "argument"


def spelled(parameter):
    if is_argument(parameter):
        return (parameter.metavar or parameter.name.upper()) + ("..." if parameter.nargs == -1 else "")
    value = "" if parameter.is_flag else f" {parameter.metavar or 'VALUE'}"
    return ", ".join(parameter.opts + parameter.secondary_opts) + value


def meaning(parameter):
    assert parameter.help, f"{spelled(parameter)} has no help"
    notes = [parameter.help]
    if choices := parameter.type_descriptor.choices:
        notes.append(f"One of {', '.join(f'`{each}`' for each in choices)}.")
    if parameter.default:
        default = f"`${parameter.envvar}`, or else " if parameter.envvar else ""
        notes.append(f"Default: {default}`{parameter.default}`.")
    return " ".join(notes)


def listed(parameters):
    items = [f"- `{spelled(each)}`: {meaning(each)}" for each in parameters]
    return ["", *items] if items else []


def render():
    every = dict(commands(typer.main.get_command(app)))
    common = [each for each in every["events cancel"].params if each.name in SHARED]
    filters = [each for each in every["events cancel"].params if each.name not in SHARED]
    filter_rows, common_rows = ({(spelled(each), each.help): each for each in some} for some in (filters, common))
    lines = [HEAD + "\n## Common options", *listed(common)]
    lines += ["", "## FILTERS", "", "Events must match all that are given. See also [finding](dashboard.md#finding)."]
    lines += listed(filters)
    for name, command in every.items():
        own = {(spelled(each), each.help): each for each in command.params}
        usage = [name]
        if filter_rows.keys() <= own.keys():
            own = {row: each for row, each in own.items() if row not in filter_rows}
            usage.append("[FILTERS]")
        for each in own.values():
            if is_argument(each) or each.name in SHARED:
                text = spelled(each) if is_argument(each) else each.opts[0]
                usage.append(text if each.required else f"[{text}]")
        lines += ["", f"## {name}", "", f"`{' '.join(usage)}`: {' '.join(command.help.split())}"]
        lines += listed([each for row, each in own.items() if row not in common_rows])
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
