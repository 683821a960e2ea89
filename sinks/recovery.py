"""Completes or undoes commits under the folder's lock, and clears what ended jobs left."""

import time
from collections.abc import Callable
from contextlib import suppress

from headrace.core.errors import OperationalError
from headrace.taps.locks import FileLock
from headrace.taps.paths import join, parent
from headrace.taps.records import RECORDS, Intent, decode, encode, intents, record_path
from headrace.taps.storage import Storage

# A job that holds no file lock counts as dead once it has staged nothing for this long.
ABANDONED_SECONDS = 7 * 24 * 3600


def recover(storage: Storage, root: str, check_lock: Callable[[], None]) -> None:
    """Settles every intent. Whoever wrote one has let go of the lock, so it is not at work."""
    for intent in intents(storage, root):
        if intent.is_committed(storage):
            complete(storage, intent)
        else:
            _undo(storage, intent, check_lock)


def complete(storage: Storage, intent: Intent) -> None:
    if intent.receipt != intent.decider:
        storage.put(intent.receipt, encode(intents=[]))
    storage.delete(intent.remove)
    for folder in set(map(parent, intent.remove)):
        storage.prune(folder, intent.root)
    if intent.marks_success:
        storage.create(join(intent.root, "_SUCCESS")).close()
    storage.delete([intent.path])


def _undo(storage: Storage, intent: Intent, check_lock: Callable[[], None]) -> None:
    # The files go back to staging, because the runner may yet try the commit again.
    for staged, final in intent.add:
        if storage.find(final):
            check_lock()
            if storage.find(staged):
                storage.delete([final])
            else:
                storage.move(final, staged)
    for folder in {parent(final) for _, final in intent.add}:
        storage.prune(folder, intent.root)
    check_lock()
    storage.delete([intent.path])


def clear_job(storage: Storage, root: str, job: str) -> None:
    """Deletes the staging and the `.done` of a job that has ended, and has no intent here."""
    storage.delete_tree(record_path(root, job, "staging"))
    done = record_path(root, job, "done")
    if (record := decode(storage, done)) and not any(map(storage.find, record["intents"])):
        storage.delete([done])  # Until now, it decided for the job's other targets.


def clear_dead_jobs(storage: Storage, root: str, own_jobs: set[str]) -> None:
    records = dict(storage.children(join(root, RECORDS)))
    storage.delete([file.name for name, file in records.items() if name.endswith(".draft")])
    kinds = ("staging/", "done", "owner")
    for job in {name.rpartition(".")[0] for name in records if name.endswith(kinds)} - own_jobs:
        with suppress(OperationalError):  # Such as another user's files. They harm nobody.
            if f"{job}.owner" in records:
                _clear_if_unlocked(storage, root, job)
            elif _is_abandoned(storage, root, job):
                clear_job(storage, root, job)


def _clear_if_unlocked(storage: Storage, root: str, job: str) -> None:
    lock = FileLock(storage, record_path(root, job, "owner"))
    if lock.acquire():
        try:
            clear_job(storage, root, job)
            lock.release()
        finally:
            lock.abandon()


def _is_abandoned(storage: Storage, root: str, job: str) -> bool:
    staged = (file for _, file in storage.children(record_path(root, job, "staging")))
    files = filter(None, [*staged, storage.find(record_path(root, job, "done"))])
    times = [file.modified / 1e9 for file in files]
    if not times:
        storage.prune(record_path(root, job, "staging"))
    return bool(times) and time.time() - max(times) > ABANDONED_SECONDS
