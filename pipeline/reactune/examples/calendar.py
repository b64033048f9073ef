"""A calendar assistant whose tools write, for the tasks of WorkBench (Styles et al.; MIT).

A task names its `calendar`, and its `gold` lists the writes that are due. A run is right if it
leaves the calendar as those writes would.
"""

from collections.abc import Callable
from datetime import datetime
from pathlib import Path

from reactune import Environment, InputError, State, Task, read_records

Event = dict[str, str]

_FIELDS = ("event_id", "event_name", "participant_email", "event_start", "duration")
_MAX_FOUND = 5
_NOT_FOUND = "Event not found."


class Calendar(State):
    """The events of one run, and the directory of people."""

    def __init__(self, events: list[Event], people: list[str]) -> None:
        self.initial_events = events
        self.events = [dict(event) for event in events]
        self.people = people

    def find(self, event_id: str) -> Event | None:
        """Return the event with this id, if there is one."""
        return next((event for event in self.events if event["event_id"] == event_id), None)


def environment(calendars: Path) -> Environment:
    """Return the tools and the checker, for a JSONL file whose records have `id` and `events`."""
    events_by_id = _read_calendars(calendars)
    people = {event["participant_email"] for events in events_by_id.values() for event in events}

    def new_calendar(task: Task) -> Calendar:
        name = str(task.data.get("calendar"))
        if name not in events_by_id:
            raise ValueError(f"this task's calendar, {name}, is not in {calendars.name}")
        return Calendar(events_by_id[name], sorted(people))

    reads: list[Callable[..., object]] = [search_events, get_event_information_by_id]
    return Environment([*reads, find_email_address, *_WRITES.values()], check, state=new_calendar)


def search_events(
    calendar: Calendar, query: str = "", time_min: str = "", time_max: str = ""
) -> list[Event] | str:
    """Get the first five events that match.

    Args:
        query: a part of the event's name, or of its participant's address
        time_min: the earliest start, as YYYY-MM-DD HH:MM:SS
        time_max: the latest start, as YYYY-MM-DD HH:MM:SS
    """
    earliest = _read_time(time_min) if time_min else datetime.min
    latest = _read_time(time_max) if time_max else datetime.max
    found = [
        event
        for event in calendar.events
        if any(query.lower() in event[key].lower() for key in ("event_name", "participant_email"))
        and earliest <= _read_time(event["event_start"]) <= latest
    ]
    return found[:_MAX_FOUND] or "No events found."


def get_event_information_by_id(calendar: Calendar, event_id: str, field: str) -> Event | str:
    """Get one field of an event."""
    _check_field(field)
    event = calendar.find(event_id)
    if not event:
        return _NOT_FOUND
    return {field: event[field]}


def find_email_address(calendar: Calendar, name: str) -> list[str]:
    """Get the addresses of the people with this name."""
    return [address for address in calendar.people if name.lower() in address]


def create_event(
    calendar: Calendar, event_name: str, participant_email: str, event_start: str, duration: str
) -> str:
    """Create an event, and get its id.

    Args:
        event_start: as YYYY-MM-DD HH:MM:SS
        duration: in minutes
    """
    if not participant_email:
        return "Participant email not provided."
    _read_time(event_start)
    highest_id = max((int(event["event_id"]) for event in calendar.events), default=0)
    event_id = f"{highest_id + 1:08}"
    values = (event_id, event_name, participant_email, event_start, duration)
    calendar.events.append(dict(zip(_FIELDS, values, strict=True)))
    return event_id


def update_event(calendar: Calendar, event_id: str, field: str, new_value: str) -> str:
    """Change one field of an event.

    Args:
        field: event_name, participant_email, event_start or duration
    """
    _check_field(field)
    if field == "event_id":
        raise ValueError("an id cannot be changed")
    if field == "event_start":
        _read_time(new_value)
    event = calendar.find(event_id)
    if not event:
        return _NOT_FOUND
    event[field] = new_value
    return "Event updated successfully."


def delete_event(calendar: Calendar, event_id: str) -> str:
    """Delete an event."""
    event = calendar.find(event_id)
    if not event:
        return _NOT_FOUND
    calendar.events.remove(event)
    return "Event deleted successfully."


_WRITES: dict[str, Callable[..., str]] = {
    "create_event": create_event,
    "update_event": update_event,
    "delete_event": delete_event,
}


def check(answer: str, task: Task, calendar: Calendar) -> bool | None:
    """Compare the calendar with the one that the task's `gold` gives, ignoring letter case."""
    if task.gold is None:
        return None
    expected = Calendar(calendar.initial_events, calendar.people)
    for write in task.gold:
        _WRITES[write["tool"]](expected, **write["arguments"])
    return _in_lower_case(calendar) == _in_lower_case(expected)


def _in_lower_case(calendar: Calendar) -> list[list[str]]:
    return [[value.lower() for value in event.values()] for event in calendar.events]


def _check_field(field: str) -> None:
    if field not in _FIELDS:
        raise ValueError(f"an event has only these fields: {', '.join(_FIELDS)}")


def _read_time(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text).replace(tzinfo=None)
    except ValueError:
        raise ValueError("write a time as YYYY-MM-DD HH:MM:SS") from None


def _read_calendars(path: Path) -> dict[str, list[Event]]:
    calendars = {}
    for line, record in read_records(path):
        try:
            events = [{field: str(event[field]) for field in _FIELDS} for event in record["events"]]
            for event in events:
                int(event["event_id"])
                _read_time(event["event_start"])
            calendars[str(record["id"])] = events
        except (KeyError, TypeError, ValueError):
            raise InputError(
                f'{path}:{line}: a calendar needs "id" and "events". Each event needs '
                f"{', '.join(_FIELDS)}. Its id is digits, and its start is YYYY-MM-DD HH:MM:SS."
            ) from None
    return calendars
