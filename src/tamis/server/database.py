"""The SQLite file, and the steps that bring an older one up to date."""

import os
import sqlite3
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tamis.core.errors import InputError

Statement = tuple[str, list[Any]]

FILE = "server.db"
APPLICATION_ID = int.from_bytes(b"tams")

STEPS = [
    """
    CREATE TABLE agents (id TEXT NOT NULL PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE lineages (id TEXT NOT NULL PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE snapshots (
        lineage TEXT NOT NULL PRIMARY KEY REFERENCES lineages ON DELETE CASCADE,
        packet BLOB NOT NULL
    );
    CREATE TABLE parcels (
        lineage TEXT NOT NULL PRIMARY KEY REFERENCES lineages ON DELETE CASCADE,
        packet BLOB NOT NULL
    );
    """,
    """
    CREATE TABLE sightings (
        agent TEXT NOT NULL PRIMARY KEY REFERENCES agents ON DELETE CASCADE,
        record TEXT NOT NULL
    );
    CREATE TABLE history (
        subject TEXT NOT NULL,
        step INTEGER NOT NULL,
        slot INTEGER NOT NULL,
        at REAL NOT NULL,
        figures TEXT NOT NULL,
        PRIMARY KEY (subject, step, slot)
    ) WITHOUT ROWID;
    CREATE TABLE ended_passes (until INTEGER NOT NULL PRIMARY KEY);
    """,
]
"""Step n takes schema n - 1 to schema n. A released step is never edited: add another.

Python uses the system's SQLite, so nothing here is newer than 3.24.
"""

_SETUP = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA foreign_keys = ON;
    PRAGMA secure_delete = OFF;
    PRAGMA journal_size_limit = 16777216;
"""


def open_database(path: Path, steps: Sequence[str] = STEPS) -> sqlite3.Connection:
    """Open or make the file. Each step that it lacks is taken whole or not at all."""
    try:
        os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
        database = sqlite3.connect(path, check_same_thread=False)
    except (OSError, sqlite3.Error) as error:
        raise InputError(f"cannot open {path}: {error}") from error
    try:
        _upgrade(database, steps)
    except (sqlite3.Error, InputError) as error:
        database.close()
        raise InputError(f"cannot use {path}: {error}") from error
    return database


def open_for_reading(path: Path) -> sqlite3.Connection:
    """Open the file of a running server."""
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)


def read_packet(database: sqlite3.Connection, table: str, lineage: str) -> bytes | None:
    """Return a lineage's row of `snapshots` or `parcels`."""
    rows = database.execute(f"SELECT packet FROM {table} WHERE lineage = ?", [lineage]).fetchall()
    return rows[0][0] if rows else None


def _upgrade(database: sqlite3.Connection, steps: Sequence[str]) -> None:
    version, application, tables = database.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_user_version, pragma_application_id"
    ).fetchone()
    if tables and application != APPLICATION_ID:
        raise InputError("it is another program's database")
    if version > len(steps):
        raise InputError(
            f"it has schema {version}, newer than this release's {len(steps)}; upgrade tamis"
        )
    database.executescript(_SETUP)
    for number, step in enumerate(steps[version:], start=version + 1):
        marks = f"PRAGMA user_version = {number}; PRAGMA application_id = {APPLICATION_ID};"
        database.executescript(f"BEGIN IMMEDIATE; {step}; {marks} COMMIT;")
