"""Verifying a data directory without changing it: records, snapshots, indexes, and that they agree."""

import fcntl
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from nearkit.engine.schema import Schema
from nearkit.engine.segment.generation import Generation
from nearkit.engine.segment.items import FIELD_FOLDER
from nearkit.engine.segment.view import View
from nearkit.models.settings import SettingsChange
from nearkit.storage.ids import decode_id
from nearkit.storage.names import collection_name, file_name
from nearkit.storage.record import WHOLE, Behind, DamagedRecord, Record, damaged, stamp_of
from nearkit.storage.snapshot import Damaged, read_snapshot
from nearkit.storage.sqlite import SqliteCatalog
from nearkit_client.errors import Conflict, Invalid, NearkitError


class Verdict(NamedTuple):
    name: str
    state: Literal["sound", "rebuildable", "damaged", "unchecked"]
    items: int | None = None
    detail: str = ""


def check_directory(directory: Path) -> Iterator[Verdict]:
    if not (directory / "records").is_dir():
        raise Invalid(f"--data: {directory} is not a nearkit data directory: it has no records/")
    with ExitStack() as stack:
        try:
            with suppress(FileNotFoundError):  # a copied directory may lack it, and filelock would create it
                lock = stack.enter_context((directory / "lock").open("rb"))
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Conflict(f"{directory} is in use by a nearkit; stop it first") from None
        catalog = stack.enter_context(closing(SqliteCatalog(directory / "records", read_only=True)))
        names = catalog.names()  # opening the catalog has checked its keys and aliases
        for name in names:
            try:
                yield _check(name, catalog.open(name), directory / "derived" / file_name(name))
            except DamagedRecord as error:
                yield Verdict(name, "damaged", None, error.detail)
            except NearkitError as error:
                yield Verdict(name, "unchecked", None, error.detail)
        for home in sorted((directory / "derived").glob("*")):
            if (orphan := collection_name(home.name)) and orphan not in names:
                detail = "it has derived files but no record: a drop was cut short, or the record was deleted"
                yield Verdict(orphan, "rebuildable", None, f"{detail}. The next start removes them")


def _check(name: str, record: Record, home: Path) -> Verdict:
    count = record.verify()
    schema = Schema.load(record.settings())
    try:
        if (home / "snapshot").exists():
            _check_derived(name, record, schema, home)
    except NearkitError:
        raise
    except Exception as error:
        fault = "the record has moved too far past the snapshot" if isinstance(error, Behind) else error
        return Verdict(name, "rebuildable", count, f"{fault}. Delete {home}; it is rebuilt from the record")
    return Verdict(name, "sound", count)


def _check_derived(name: str, record: Record, schema: Schema, home: Path) -> None:
    facts = read_snapshot(home / "snapshot")[0]
    # A field that was added after the snapshot is no part of it, and may have no files yet.
    if later := [name for name, field in schema.fields.items() if field.number >= facts["next_number"]]:
        schema = schema.changed(SettingsChange.parse({"fields": dict.fromkeys(later)}))
    folders = ["", *(f"{FIELD_FOLDER}{number}" for number in schema.by_number)]
    if not all(
        (home / facts["generation"] / folder).is_dir() for folder in folders
    ):  # loading would make them
        raise Damaged("the snapshot's mapped files are missing")
    generation = Generation.load(home, schema, stamp_of(record, WHOLE))
    view = generation.items.view
    if view.seq > record.seq():
        lost = view.seq - record.seq()
        raise damaged(name, f"it lacks {lost:,} changes that its snapshot has seen, so it is an older copy")
    _compare(view, record)
    for described, field, own in generation.fields():
        for index in field.indexes.each:
            try:
                index.check(own.values, own.alive)
            except AssertionError as error:
                whose = f" of {described.name}" if described.name else ""
                raise Damaged(f"the {index.name} index{whose} breaks an invariant ({error})") from None


def _payload(view: View, slot: int) -> bytes:
    return view.payloads.at(slot if view.versions is None else int(view.versions[slot])).tobytes()


def _values(view: View, slot: int) -> dict[int, bytes]:
    """By the field's number."""
    slots, values = np.array([slot], np.int32), {}
    for name, own in view.fields.items():
        if (ordinal := own.ordinals_of(slots)[0]) >= 0:
            values[view.schema.fields[name].number] = own.values.at(ordinal).tobytes()
    return values


def _compare(view: View, record: Record) -> None:
    """Every item that has not changed since the snapshot must be the same there and in the record."""
    rewritten: set[bytes] = set()
    updated: set[bytes] = set()
    for page, _ in record.changes(view.seq):
        rewritten.update(page.ids, page.deleted)
        updated.update(page.updated)
    matched = int((view.find(list(rewritten)) >= 0).sum())
    for page, _ in record.changes(0):
        rows = zip(page.ids, view.find(page.ids).tolist(), page.values, page.payloads, strict=True)
        for item, slot, value, payload in rows:
            if item in rewritten:
                continue
            if (
                slot < 0
                or _values(view, slot) != view.schema.parts(value)
                or (item not in updated and _payload(view, slot) != payload)
            ):
                raise Damaged(f"the snapshot and the record disagree on item {decode_id(item)!r:.200}")
            matched += 1
    if matched != view.live:
        raise Damaged(f"the snapshot holds {view.live - matched:,} items that the record does not")
