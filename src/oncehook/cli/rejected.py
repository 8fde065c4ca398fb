"""`oncehook rejected ...`"""

from typing import TYPE_CHECKING, Annotated

import typer

from oncehook.cli.common import (
    DEFAULT_CONFIG,
    AsJson,
    ConfigPath,
    Limit,
    Yes,
    confirm,
    counted,
    recovery_on,
    with_store,
)
from oncehook.cli.output import local_time, print_json, print_table, say
from oncehook.model import printable

if TYPE_CHECKING:
    from oncehook.store import Store

app = typer.Typer(help="See why requests were rejected, and admit them after the fix.", no_args_is_help=True)
RejectionId = Annotated[int, typer.Argument(metavar="ID", min=1, help="A request's id, from `rejected list`.")]
OfSource = Annotated[str | None, typer.Option(help="Only those sent to this source.")]


@app.command("list")
def list_rejected(
    source: OfSource = None, limit: Limit = 50, as_json: AsJson = False, config: ConfigPath = DEFAULT_CONFIG
) -> None:
    """List rejected requests, newest first."""
    from oncehook.admin.find.records import rejection_record
    from oncehook.store import rejected

    found = with_store(config, lambda store: store.read(lambda s: rejected.find(s, limit=limit, source=source)))
    if as_json:
        for each in found:
            print_json(rejection_record(each))
    elif found:
        rows = [(e.id, local_time(e.received_at), e.source, e.request.address, e.status, e.reason) for e in found]
        print_table(("ID", "RECEIVED", "SOURCE", "FROM", "STATUS", "REASON"), rows, widest=120)
    else:
        print("No rejected requests.")


@app.command()
def show(rejection_id: RejectionId, as_json: AsJson = False, config: ConfigPath = DEFAULT_CONFIG) -> None:
    """Show a rejected request as it came, less its credentials."""
    from oncehook.admin.find.masking import mask_from_file
    from oncehook.admin.find.records import rejection_record
    from oncehook.admin.recover.rejections import require_rejection
    from oncehook.cli.story import print_content

    rejection = with_store(config, lambda store: require_rejection(store, rejection_id))
    record = rejection_record(rejection, mask_from_file(config))
    if as_json:
        print_json(record)
        return
    say(f"Rejected with {rejection.status} at {local_time(rejection.received_at)}: {printable(rejection.reason)}")
    say(f"\n  {record['method']} {record['path']} from {record['address']}")
    print_content(record)


@app.command()
def explain(rejection_id: RejectionId, as_json: AsJson = False, config: ConfigPath = DEFAULT_CONFIG) -> None:
    """Try the usual mistakes on a rejected request, and print the config change that would let it pass."""
    from oncehook.admin.recover.rejections import diagnose, require_rejection
    from oncehook.config import load

    async def run(store: "Store") -> None:
        rejection = await require_rejection(store, rejection_id)
        findings = await diagnose(store, load(config), rejection)
        if not as_json:
            say(f"Rejected with {rejection.status}: {printable(rejection.reason)}")
        for finding in findings:
            if as_json:
                print_json({"cause": finding.cause, "fix": finding.fix})
            else:
                say(f"\n{finding.cause}")
                say(finding.fix, 2)

    with_store(config, run)


@app.command()
def reverify(
    ids: Annotated[list[int] | None, typer.Argument(metavar="ID", min=1, help="Requests, by id. Default: all.")] = None,
    source: OfSource = None,
    yes: Yes = False,
    as_json: AsJson = False,
    config: ConfigPath = DEFAULT_CONFIG,
) -> None:
    """Admit the rejected requests that pass under the present config, judged as of their arrival."""
    from oncehook.admin.recover import rejections
    from oncehook.config import load

    async def run(store: "Store") -> None:
        loaded, recovery = load(config), recovery_on(store, config)
        for rejection_id in ids or ():
            await rejections.require_rejection(store, rejection_id)
        passing, failing = await rejections.sort_out(recovery, loaded, ids or (), source)
        for each in failing if ids and not as_json else ():
            say(f"Request {each.rejection_id} is still rejected: {printable(each.reason or '')}")
        if passing:
            confirm(f"Admit and deliver the {counted(len(passing), 'request')} that now pass?", yes or bool(ids))
        tally = {"accepted": 0, "duplicate": 0, "conflict": 0}
        async for each in rejections.reverify(recovery, loaded, passing, admit=True):
            for admission in each.admissions:
                tally[admission.novelty] += 1
        if as_json:
            print_json({**tally, "still_rejected": len(failing)})
        else:
            new, old = counted(tally["accepted"], "new event"), counted(tally["duplicate"], "duplicate")
            print(f"{new}, {old}, {counted(tally['conflict'], 'conflict')}; {len(failing):,} still rejected.")

    with_store(config, run)
