"""Events as JSON Lines or CSV, with secrets masked."""

import csv
import io
import re
from collections.abc import AsyncIterator, Iterable
from enum import StrEnum

from msgspec import json

from oncehook.admin.courtesy import Courtesy
from oncehook.admin.find.finder import Finder
from oncehook.admin.find.records import Record, content_record, event_record
from oncehook.model import storable
from oncehook.store.queries import Selection

_COLUMNS = ("id", "received_at", "source", "type", "key", "state", "duplicates", "deliveries", "note", "body")
_LONGEST_CELL = 32_000  # Excel's limit is a little above
_PIECE = 200
# What a spreadsheet would run as a formula, or round, or strip of its zeros, or take for a date.
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_REWRITTEN = (
    r"0\d+|\d{12,}|[\d.]+[eE][+-]?\d+",
    r"\d*[-/.,:][-/.,:\d]*",
    rf"\d{{1,4}}[-/ ]?{_MONTH}(?:[-/ ]\d{{2,4}})?|{_MONTH}[-/ ]?\d{{1,4}}",
)
_NOT_TAKEN_AS_TEXT = re.compile(rf"\s*[=+\-@＝＋－＠]|[\t\r\n']|\s*(?:{'|'.join(_REWRITTEN)})\s*\Z")


class Format(StrEnum):
    JSONL = "jsonl"
    CSV = "csv"


async def export(finder: Finder, selection: Selection, kind: Format) -> AsyncIterator[bytes]:
    """Newest first."""
    if kind is Format.CSV:
        yield "\ufeff".encode() + _csv_line(_COLUMNS)  # the mark tells Excel that this is UTF-8
    courtesy = Courtesy(finder.store)
    async for ids in finder.every(selection):
        for start in range(0, len(ids), _PIECE):
            lines = bytearray()
            async for summary, content in finder.contents(ids[start : start + _PIECE]):
                record = event_record(summary) | content_record(summary.source, content, finder.mask)
                lines += _csv_line(_cells(record)) if kind is Format.CSV else json.encode(record) + b"\n"
                if len(lines) > 1024**2:
                    yield bytes(lines)
                    lines.clear()
            yield bytes(lines)
            await courtesy.rest()


def _cells(record: Record) -> Iterable[object]:
    record["deliveries"] = "; ".join(f"{each['destination']}: {each['state']}" for each in record["deliveries"])
    for column in _COLUMNS:
        value = record[column]
        if isinstance(value, str):
            value = storable(value[:_LONGEST_CELL]) + (" [cut]" if len(value) > _LONGEST_CELL else "")
            value = f"'{value}" if _NOT_TAKEN_AS_TEXT.match(value) else value
        yield value


def _csv_line(cells: Iterable[object]) -> bytes:
    line = io.StringIO()
    csv.writer(line, quoting=csv.QUOTE_ALL).writerow(cells)
    return line.getvalue().encode()
