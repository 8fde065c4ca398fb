"""What requests may say. An unknown field is refused, since a misspelt filter would widen an action."""

from datetime import tzinfo
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from oncehook.admin.find.exporting import Format
from oncehook.admin.find.finder import STATES, select
from oncehook.admin.recover.planning import Options
from oncehook.admin.web.desk import LONGEST_SEARCH_SECONDS
from oncehook.store.queries import Selection

Id = Annotated[int, Field(ge=1, le=2**62)]
Limit = Annotated[int, Field(ge=1, le=1000)]
Before = Annotated[Id | None, Field(description="Go on from here: the `before` of the last answer.")]
Time = Annotated[str | None, Field(description='A span back from now ("2h"), or an ISO date or time.')]


class Asked(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Filter(Asked):
    ids: list[Id] = Field([], max_length=1000)
    state: str | None = Field(None, description=f"One of {', '.join(STATES)}.")
    source: str | None = None
    destination: str | None = None
    type: str | None = None
    key: str | None = None
    text: str | None = Field(None, description="In the body or the key, whatever its letter case.")
    since: Time = None
    until: Time = None

    def selection(self, zone: tzinfo | None = None) -> Selection:
        return select(**{name: getattr(self, name) for name in Filter.model_fields}, zone=zone)


class Listing(Filter):
    limit: Limit = 50
    before: Before = None
    seconds: float | None = Field(None, ge=0, le=LONGEST_SEARCH_SECONDS, description="How long to look.")


class Tailing(Filter):
    after: int | None = Field(None, ge=0, le=2**62, description="The `after` of the last answer. Default: from now.")


class Exporting(Filter):
    format: Format = Format.JSONL


class Choice(Filter):
    ids: list[Id] = Field([], min_length=1, max_length=1000)  # a list that came out empty must not mean all
    delivery: Id | None = Field(None, description="Just this one of an event's deliveries.")
    original_settings: bool = Field(False, description="Retry with the settings of the first attempt.")
    to: str | None = Field(None, min_length=1, description="Replay to this destination.")
    as_of: str | None = Field(None, description="From the preview: leave out what has come or changed since.")

    def options(self) -> Options:
        return Options(self.original_settings, self.to, self.delivery, self.as_of)


class StepDone(Asked):
    step: str
    result: str = Field("null", description="What the step would have returned, as JSON text.")
    destination: str | None = None


class Paging(Asked):
    limit: Limit = 50
    before: Before = None


class RejectedListing(Paging):
    source: str | None = None


class RejectedChoice(Asked):
    ids: list[Id] = Field([], min_length=1, max_length=10_000, description="Default: all of them.")
    source: str | None = None
    up_to: int | None = Field(None, description="From the preview: leave out later requests.")


class TestEvent(Asked):
    confirm: bool = Field(False, description="Needed if the event would reach a real destination.")
