"""Decides which device class a lookup is for."""

from dataclasses import dataclass, field

from tunefleet.core.errors import InputError, suggest
from tunefleet.devices.device import Device
from tunefleet.devices.worker.this_machine import ThisMachine
from tunefleet.reports.export.selection import matching_classes
from tunefleet.storage.device_classes import cores_of, plain_class
from tunefleet.storage.schemas import to_json
from tunefleet.storage.standing import Standing, Won
from tunefleet.workloads.model import DeviceFacts, Problem


@dataclass(frozen=True)
class Target:
    """The answer is for `device_class`, and may come from the studies on `tuned_on`.

    `here` is that class's device on this machine, if it has one. `wished` has the stored classes that were asked for.
    """

    device_class: str | None
    facts: DeviceFacts
    here: Device | None
    tuned_on: str | None = None
    wished: set[str] = field(default_factory=set)
    wish: str = ""
    note: str = ""

    @property
    def why_not_here(self) -> str:
        return f"this machine has no {self.device_class or f'working device{self.wish}'}"


def find_target(standing: Standing, machine: ThisMachine, wish: str | None, problem: Problem | None) -> Target:
    """With no `problem` the lookup is a portable one, which may rest on any devices."""
    stored = {each.device_class: each for each in standing.all_winners}
    wished = matching_classes({name: each.facts.kind for name, each in stored.items()}, wish or "all")
    local = [each for each in wished if machine.has(each)]
    if wished and not local and not wish and machine.probe_again():
        local = [each for each in wished if machine.has(each)]
    if local:
        chosen = _preferred(standing, machine, local, problem)
        here = machine.device_of(chosen)
        return Target(chosen, stored[chosen].facts, here, chosen, wished, note=_taken_as(wish, stored[chosen]))
    if not wished or problem is None:
        note = suggest(wish, {each.row["device"] for each in stored.values()}) if wish and stored and not wished else ""
        return _own_device(standing, _usual_device(machine, None if wished else wish), None, wished, wish, note)
    if not wish or len(wished) > 1:
        which = "several devices are stored, and none is" if len(wished) > 1 else "the device that is stored is not"
        raise InputError(
            "\n  ".join([f"{which} this machine's. Tune here, or name one with --device:", *sorted(wished)])
        )
    (chosen,) = wished
    # This machine's own device is meant, though its winners are from another model or driver.
    if own := next((each for each in machine.devices if wish.strip().lower() in _names(each)), None):
        return _own_device(standing, own, chosen, wished, wish, "")
    return Target(chosen, stored[chosen].facts, None, chosen, wished, note=_taken_as(wish, stored[chosen]))


def _names(device: Device) -> tuple[str, str]:
    return device.facts.kind, device.facts.name.lower()


def _own_device(
    standing: Standing, device: Device | None, tuned_on: str | None, wished: set[str], wish: str | None, note: str
) -> Target:
    on = f" on {wish}" if wish else ""
    if device is None:
        return Target(None, DeviceFacts(), None, None, wished, on, note)
    device = device.with_cores(1)
    standing.origins.facts.setdefault(device.device_class, device.facts)
    return Target(device.device_class, device.facts, device, tuned_on, wished, on, note)


def _usual_device(machine: ThisMachine, wish: str | None) -> Device | None:
    """Return the device that a job here would take."""
    from tunefleet.cluster.pool.placement import choose_devices
    from tunefleet.devices.device import Node

    node = Node("local", "local", "", 1, tuple(machine.devices))
    by_class = [each for each in machine.devices if wish and plain_class(wish) == each.with_cores(1).device_class]
    return next(iter(by_class or choose_devices(node, machine.language, [wish] if wish else [])), None)


def _preferred(standing: Standing, machine: ThisMachine, classes: list[str], problem: Problem | None) -> str:
    """Of this machine's classes, take the usual device, then one that has tuned this problem, then the fewest cores."""
    if len(classes) == 1:
        return classes[0]
    usual = _usual_device(machine, None)
    tuned = {won.device_class for won in standing.winners(lambda won: won.row["problem"] == to_json(problem))}

    def rank(name: str) -> tuple[bool, bool, int, str]:
        is_usual = usual and usual.with_cores(cores_of(name)).device_class == name
        return not is_usual, name not in tuned, cores_of(name), name

    return min(classes, key=rank)


def _taken_as(wish: str | None, won: Won) -> str:
    names = (won.row["device"], won.facts.kind, won.device_class, won.row["device_class"])
    return (
        f"{wish!r} was taken to mean {won.row['device']}" if wish and wish.lower() not in map(str.lower, names) else ""
    )
