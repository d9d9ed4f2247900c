"""The period that a page's URL selects, in the viewer's time zone."""

from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from functools import cached_property
from urllib.parse import urlencode

from django.http import QueryDict
from django.utils import timezone

from approvals.errors import Invalid

# Each named range has a label, then its first and last day as a number of days before today.
RANGES = {
    "today": ("Today", 0, 0),
    "yesterday": ("Yesterday", 1, 1),
    "7d": ("Last 7 days", 6, 0),
    "30d": ("Last 30 days", 29, 0),
    "90d": ("Last 90 days", 89, 0),
}
RANGE_LABELS = {name: label for name, (label, _, _) in RANGES.items()}


@dataclass(frozen=True)
class Period:
    """The time from `start` up to, but not including, `end`. None leaves that side open."""

    start: datetime | None = None
    end: datetime | None = None
    name: str = ""

    @classmethod
    def of(cls, query: QueryDict, default: str = "") -> "Period":
        """Return the period that a query's `range`, or else its `from` and `to`, select.

        `default` names the range for a query that has none of these. Ends in the wrong order are
        swapped. Raises `Invalid` for a time that cannot be read.
        """
        start, end = query.get("from", "").strip(), query.get("to", "").strip()
        name = query.get("range") or ("" if start or end else default)
        if name in RANGES:
            _, first, last = RANGES[name]
            today = timezone.localdate()
            return cls(
                midnight(today - timedelta(first)), midnight(today - timedelta(last - 1)), name
            )
        period = cls(_parse_bound(start, is_end=False), _parse_bound(end, is_end=True))
        if period.start and period.end and period.start >= period.end:
            sooner, later = _parse_bound(end, is_end=False), _parse_bound(start, is_end=True)
            assert sooner and later
            return cls(sooner, max(later, sooner + timedelta(minutes=1)))
        return period

    def __bool__(self) -> bool:
        return bool(self.start or self.end)

    def overlaps(self, start: datetime, end: datetime) -> bool:
        return (not self.start or self.start < end) and (not self.end or start < self.end)

    def lookups(self, column: str) -> dict[str, datetime]:
        """Return the arguments for `filter()` that keep a column within this period."""
        bounds = {f"{column}__gte": self.start, f"{column}__lt": self.end}
        return {lookup: moment for lookup, moment in bounds.items() if moment}

    def as_query(self) -> dict[str, str]:
        """Return the URL parameters that select this period.

        They are fixed moments, so that a link means the same tomorrow and in another time zone.
        """
        bounds = {"from": self.start, "to": self.end}
        return {key: at.isoformat(timespec="minutes") for key, at in bounds.items() if at}

    @cached_property
    def encoded(self) -> str:
        """`as_query`, as it stands in a URL."""
        return urlencode(self.as_query())

    @property
    def first_day(self) -> str:
        return f"{timezone.localtime(self.start):%Y-%m-%d}" if self.start else ""

    @property
    def last_day(self) -> str:
        return f"{timezone.localtime(self.end - timedelta(seconds=1)):%Y-%m-%d}" if self.end else ""

    def __str__(self) -> str:
        start, end = (at and timezone.localtime(at) for at in (self.start, self.end))
        if all(at is None or at.time() == time() for at in (start, end)):
            ends = [f"{at:%-d %b %Y}" if at else "" for at in (start, end and end - timedelta(1))]
        else:
            ends = [f"{at:%-d %b %Y, %H:%M}" if at else "" for at in (start, end)]
        if not all(ends):
            return f"since {ends[0]}" if ends[0] else f"until {ends[1]}"
        return " – ".join(dict.fromkeys(ends))


def midnight(day: date) -> datetime:
    """Return the start of a day in the viewer's time zone."""
    return timezone.make_aware(datetime.combine(day, time()))


def input_value(moment: datetime | None) -> str:
    """Format a moment as the value of a date-and-time input, in the viewer's time zone."""
    return f"{timezone.localtime(moment):%Y-%m-%dT%H:%M}" if moment else ""


def _parse_bound(text: str, *, is_end: bool) -> datetime | None:
    """Parse a date or a time. A date that ends a period includes the whole of that day."""
    if not text:
        return None
    try:
        moment = datetime.fromisoformat(text)
        if not 2000 <= moment.year <= 2999:
            raise ValueError
    except ValueError:
        raise Invalid(
            "invalid_period", "Write a time as 2027-01-31, or 2027-01-31T15:00."
        ) from None
    if len(text) == len("2027-01-31"):
        return midnight(moment.date() + timedelta(is_end))
    return timezone.localtime(moment) if moment.tzinfo else timezone.make_aware(moment)
