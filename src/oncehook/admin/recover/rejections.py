"""Why a request was rejected, and admitting it once the config is mended."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

from oncehook.admin.find.records import NotFound
from oncehook.admin.recover.recovery import Recovery
from oncehook.config import Config
from oncehook.ingest.endpoint import Endpoint
from oncehook.ingest.intake import admit_fetching
from oncehook.model import Rejected, Request
from oncehook.store import Store, actions, rejected
from oncehook.store.batch import Admission, Session
from oncehook.store.rejected import Rejection
from oncehook.verify import Finding, Verdict, explain

PASSES = "It passes its checks under the present config."


@dataclass(frozen=True)
class Reverified:
    """Either the admissions, or why it is still out."""

    rejection_id: int
    admissions: list[Admission]
    reason: str | None = None


async def require_rejection(store: Store, rejection_id: int) -> Rejection:
    found = await store.read(lambda session: rejected.find(session, limit=1, id=min(rejection_id, 2**62)))
    if not found:
        raise NotFound(f"There is no rejected request {rejection_id}. The log keeps the latest {rejected.MOST_ROWS:,}.")
    return found[0]


def as_if_now(rejection: Rejection, endpoint: Endpoint) -> Request:
    """The request under today's public URL, since that may be what was mended."""
    request = rejection.request
    address, _, query = request.url.partition("?")
    url = endpoint.url(address.encode("latin-1", "replace"), query.encode())
    return Request(method=request.method, url=url, headers=request.headers, body=request.body, address=request.address)


async def judge_again(store: Store, config: Config, rejection: Rejection, *, confirm: bool = False) -> Verdict:
    """As of its arrival. Only with `confirm` is a handshake's URL called. Raises Rejected."""
    if rejection.source not in config.verifiers:
        raise Rejected("it belongs to no source in the config")
    if not rejection.whole:
        raise Rejected("its body was not kept, so the sender must send it again")
    endpoint = Endpoint(config, rejection.source)
    request, arrived = as_if_now(rejection, endpoint), rejection.received_at / 1000
    return await admit_fetching(lambda: endpoint.verifier.admit_stored(request, arrived, store.digest_key, confirm))


async def diagnose(store: Store, config: Config, rejection: Rejection) -> list[Finding]:
    source = rejection.source
    if source is None:
        urls = "\n".join(config.settings.url_of(name) for name in config.settings.sources)
        return [Finding("The sender calls a path that no source has.", f"Give it one of these, or set `path`:\n{urls}")]
    if source not in config.verifiers or not rejection.whole:
        why = "its body was not kept" if source in config.verifiers else "its source is no longer in the config"
        return [Finding(f"It cannot be tried again, because {why}.", "Mend the reason above, and have it sent again.")]
    with contextlib.suppress(Rejected):
        await judge_again(store, config, rejection)
        admit = config.command(f"rejected reverify {rejection.id}")
        return [Finding(PASSES, f"Admit it: {admit}")]
    others = {name: each for name, each in config.settings.sources.items() if name != source}
    request, arrived = as_if_now(rejection, Endpoint(config, source)), rejection.received_at / 1000
    sender = config.settings.sources[source]
    return await asyncio.to_thread(explain, request, arrived, store.digest_key, sender, others)


async def sort_out(
    recovery: Recovery, config: Config, ids: Sequence[int], source: str | None
) -> tuple[list[int], list[Reverified]]:
    """The ids of the requests that would pass now, and the others. With no ids, it takes the whole log."""
    logged = ids or await recovery.store.read(lambda session: rejected.ids(session, source))
    judged = [each async for each in reverify(recovery, config, logged, admit=False)]
    return [each.rejection_id for each in judged if each.reason is None], [each for each in judged if each.reason]


async def reverify(recovery: Recovery, config: Config, ids: Sequence[int], *, admit: bool) -> AsyncIterator[Reverified]:
    """Oldest first. Without `admit` it only tells which ones would pass."""
    for rejection_id in sorted(set(ids)):
        try:
            rejection = await require_rejection(recovery.store, rejection_id)
            verdict = await judge_again(recovery.store, config, rejection, confirm=admit)
        except (Rejected, NotFound) as error:
            yield Reverified(rejection_id, [], config.scrubber.text(str(error)))
        else:
            yield Reverified(rejection_id, await _admit(recovery, config, rejection, verdict) if admit else [])


async def _admit(recovery: Recovery, config: Config, rejection: Rejection, verdict: Verdict) -> list[Admission]:
    assert rejection.source
    endpoint, deed = Endpoint(config, rejection.source), recovery.deed("reverify")
    arrivals = [endpoint.arrival(event, rejection.request, rejection.received_at) for event in verdict.events]

    async def admit(session: Session) -> list[Admission]:
        if not await rejected.remove(session, rejection.id) or not arrivals:
            return []
        admissions = await recovery.store.accept(session, arrivals, deed.at)
        detail = f"rejected request {rejection.id}"
        await actions.record(session, deed, [(each.conflict_id or each.event_id, detail) for each in admissions])
        return admissions

    return await recovery.store.change(admit)
