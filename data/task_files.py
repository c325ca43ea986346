"""Tasks as a JSON file, so that other code can score ours, and we can score its."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
import xxhash

from metashot.data.labelled import LabelledSet
from metashot.data.lists.list_tables import parts_of
from metashot.data.names import composed
from metashot.utils.console import note
from metashot.utils.contents import Contents, why_not
from metashot.utils.errors import DataError, some_of
from metashot.utils.flags import Flag

FORMAT_VERSION = 1
Row = int | str
_FORM = '{"tasks": [{"support": {"CLASS": [ROW, …], …}, "query": {"CLASS": [ROW, …], …}}, …]}'


class ListedTask(NamedTuple):
    """Its rows are places in a labelled set's `order`, so they hold for that set's features too."""

    classes: np.ndarray  # [N], each label's place among the set's classes
    support: list[np.ndarray]  # for each label
    query: list[np.ndarray]
    turns: np.ndarray  # [N]

    @property
    def sizes(self) -> tuple[int, int, int]:
        """Its classes, support rows and queries."""
        return len(self.classes), sum(map(len, self.support)), sum(map(len, self.query))


class _StoredTask(msgspec.Struct):
    support: dict[str, list[Row]]
    query: dict[str, list[Row]]
    turns: dict[str, Annotated[int, msgspec.Meta(ge=0, le=3)]] = {}

    @property
    def content(self) -> int:
        """A digest that is equal for tasks that differ only in their order."""
        halves = (self.support, self.query)
        rows = [sorted((name, sorted(set(map(str, its)))) for name, its in half.items() if its) for half in halves]
        turns = sorted((name, turn) for name, turn in self.turns.items() if turn)
        return xxhash.xxh3_128_intdigest(ascii((rows, turns)).encode())


class _Stored(msgspec.Struct):
    tasks: list[_StoredTask]


def _rows_in_words(pool: LabelledSet, folder: Path) -> list[Row]:
    """Names each place in `order`, by an image's path within the data set or by a feature's row number."""
    if not pool.pictures:
        return pool.order.tolist()
    paths = map(Path, pool.names_of_rows(pool.order))
    return [(path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix() for path in paths]


def tasks_to_json(tasks: Iterable[ListedTask], pool: LabelledSet, folder: Path) -> dict[str, Any]:
    rows, stored = _rows_in_words(pool, folder), []
    for task in tasks:
        names = [pool.classes[number] for number in task.classes]
        one: dict[str, Any] = {}
        for half, places in (("support", task.support), ("query", task.query)):
            one[half] = {name: [rows[place] for place in its] for name, its in zip(names, places, strict=True)}
        if task.turns.any():
            one["turns"] = dict(zip(names, task.turns.tolist(), strict=True))
        stored.append(one)
    return {"format_version": FORMAT_VERSION, "tasks": stored}


class _Places:
    """Finds a row of a class. A path may start with more folders than ours, or with fewer."""

    def __init__(self, pool: LabelledSet, folder: Path) -> None:
        self._pool = pool
        self._numbers = {composed(name): number for number, name in enumerate(pool.classes)}
        listed = pool
        places = list(range(len(pool.order)))
        if pool.with_copies:  # a copy stands for its original
            listed = pool.with_copies
            originals = dict(zip(zip(pool.labels, pool.digests, strict=True), places, strict=True))
            places = [originals[content] for content in zip(listed.labels, listed.digests, strict=True)]
        self._as_spelt: list[dict[Row, int]] = [{} for _ in pool.classes]  # it gains each spelling that is looked up
        self._by_name = defaultdict[tuple[int, str], list[tuple[tuple[str, ...], int]]](list)
        for place, label, row in zip(places, listed.labels.tolist(), _rows_in_words(listed, folder), strict=True):
            parts = (str(row),) if isinstance(row, int) else parts_of(composed(row))
            self._by_name[label, parts[-1]].append((parts, place))
            if isinstance(row, int):
                self._as_spelt[label][row] = place

    def of_class(self, name: str) -> int:
        if composed(name) not in self._numbers:
            raise ValueError(
                f"{name!r} is no class of {self._pool.source}. If it is in another split, add {Flag('split', 'all')}"
            )
        return self._numbers[composed(name)]

    def _of_row(self, name: str, row: Row) -> int:
        parts = parts_of(composed(str(row))) or ("",)
        namesakes = self._by_name.get((self.of_class(name), parts[-1]), [])
        found = [place for own, place in namesakes if own[-len(parts) :] == parts[-len(own) :]]
        if len(found) != 1:
            raise ValueError(f"{row!r} is not one of the rows of {name!r} in {self._pool.source}")
        return found[0]

    def of_rows(self, name: str, rows: list[Row]) -> list[int]:
        known = self._as_spelt[self.of_class(name)]
        for row in rows:
            if row not in known:
                known[row] = self._of_row(name, row)
        return [known[row] for row in rows]


def _listed(task: _StoredTask, places: _Places) -> ListedTask:
    if strangers := sorted((task.query.keys() | task.turns.keys()) - task.support.keys()):
        raise ValueError(f"the class {strangers[0]!r} has no support")
    if len(task.support) < 2 or not all(task.support.values()) or not any(task.query.values()):
        raise ValueError("it needs two classes or more, support rows for each, and a query")
    support, query = [], []
    for name, rows in task.support.items():
        its_support = places.of_rows(name, rows)
        its_query = places.of_rows(name, task.query.get(name, []))
        if in_both := set(its_support).intersection(its_query):
            row = task.query[name][min(map(its_query.index, in_both))]
            raise ValueError(f"{row!r} is in both the support and the query, itself or as a copy")
        support.append(np.array(its_support, int))
        query.append(np.array(its_query, int))
    classes = np.array([places.of_class(name) for name in task.support])
    return ListedTask(classes, support, query, np.array([task.turns.get(name, 0) for name in task.support]))


def _read(path: Path) -> list[_StoredTask]:
    if reason := why_not(path, "file of tasks", Contents.TASKS):
        raise DataError(f"{Flag('episodes')}: {reason}")
    try:
        content = json.loads(path.read_bytes())
        if isinstance(content, dict) and content.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
            raise DataError(f"{Flag('episodes')}: {path} was written by a newer metashot. Upgrade metashot to open it.")
        tasks = msgspec.convert(content, _Stored).tasks
    except (OSError, ValueError, TypeError, RecursionError, msgspec.ValidationError) as error:
        raise DataError(
            f"{Flag('episodes')}: {path} cannot be read as a file of tasks: {error}. Write it as {_FORM}."
        ) from None
    unread = content.keys() - {"format_version", "tasks"}
    unread |= {key for task in content["tasks"] for key in task} - set(_StoredTask.__struct_fields__)
    if unread:
        note(f"passed over {some_of(sorted(unread))} in {path}; a task has support, query and turns")
    return tasks


class TaskFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        stored = _read(path)
        first_numbers: dict[int, int] = {}
        for number, task in enumerate(stored):
            first_numbers.setdefault(task.content, number)
        self._numbers = list(first_numbers.values())
        self._tasks = [stored[number] for number in self._numbers]
        if repeats := len(stored) - len(self._tasks):
            note(f"{repeats:,} tasks of {path} repeat an earlier one, and each counts once")
        if len(self._tasks) < 2:
            raise DataError(
                f"{Flag('episodes')}: {path} has fewer than two distinct tasks, which an interval takes. Add more."
            )
        self.digest = hashlib.sha256(ascii(self._tasks).encode()).hexdigest()[:16]

    def tasks_in(self, pool: LabelledSet, folder: Path) -> list[ListedTask]:
        places, listed = _Places(pool, folder), []
        for number, task in zip(self._numbers, self._tasks, strict=True):
            try:
                listed.append(_listed(task, places))
            except ValueError as error:
                raise DataError(f"{self.path}, task {number} (counted from 0): {error}.") from None
        return listed
