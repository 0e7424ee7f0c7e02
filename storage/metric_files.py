"""Brings the files of `metrics` back in step with those of `trials`: after a kill, or an earlier version's writes."""

import contextlib

from tunefleet.storage.file_names import LIVE, is_tagged, stem_of
from tunefleet.storage.metric_rows import METRICS, SOURCE_COLUMNS, metrics_file
from tunefleet.storage.store import Store


def complete_metrics(store: Store, prefix: str) -> None:
    """Write the missing metrics of the files whose names start so. The caller keeps their other writers away."""
    shown = [name for name in store.names("trials") if not name.startswith(LIVE)]
    names = [name for name in shown if stem_of(name).startswith(prefix)]
    present = set(store.names(METRICS)) if names else set()
    for name in names:
        if metrics_file(name) in present:
            continue
        for trials in store.read_files("trials", [name], SOURCE_COLUMNS, {}).get(name, []):
            store.write_metrics(name, trials, store.readers_of("trials", name))


def delete_with_metrics(store: Store, trials_file: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        store.volume.delete(metrics_file(trials_file))
    store.volume.delete(trials_file)


def delete_stray_metrics(store: Store) -> None:
    """Delete those of our files whose trials have gone into a file of another name."""
    # They are listed first, so that the trials of a file that comes meanwhile are seen too.
    names = [name for name in store.names(METRICS) if is_tagged(name) and not name.startswith(LIVE)]
    wanted = {metrics_file(name.removeprefix(LIVE)) for name in store.names("trials")}
    with store.writing():
        store.each(store.volume.delete, [name for name in names if name not in wanted])
