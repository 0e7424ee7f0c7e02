"""Decides which device class a lookup is for."""

from dataclasses import dataclass, field, replace

from tunefleet.core.errors import InputError, suggest
from tunefleet.core.values import Problem
from tunefleet.devices.device import Device
from tunefleet.devices.worker.this_machine import ThisMachine
from tunefleet.storage.device_classes import cores_of, matching_classes, plain_class
from tunefleet.storage.schemas import to_json
from tunefleet.storage.standing import Standing, Won
from tunefleet.workloads.facts import DeviceFacts


@dataclass(frozen=True)
class Target:
    """The answer is for `device_class`, and may come from the studies on `tuned_on`.

    `here` is that class's device on this machine, if it has one. `wish` is the device as the caller named it, and
    `wished` has the stored classes that match it.
    """

    device_class: str | None
    facts: DeviceFacts
    here: Device | None
    tuned_on: str | None = None
    wished: set[str] = field(default_factory=set)
    wish: str | None = None
    note: str = ""

    @property
    def on_wish(self) -> str:
        """The end of a sentence, such as " on gpu"."""
        return f" on {self.wish}" if self.wish else ""

    @property
    def why_not_here(self) -> str:
        missing = self.device_class or f"working device{self.on_wish}"
        return f"this machine has no {missing}"


def find_target(standing: Standing, machine: ThisMachine, wish: str | None, problem: Problem | None) -> Target:
    """With no `problem` the lookup is a portable one, which may rest on any devices."""
    latest = standing.latest_by_class()
    kinds = {device_class: won.facts.kind for device_class, won in latest.items()}
    wished = matching_classes(kinds, wish or "all") or _stored_under_alias(machine, wish, set(kinds))
    if not wished:
        target = _local_target(standing, _usual_device(machine, wish), wished, wish)
        if wish and latest:
            stored_names = {won.row["device"] for won in latest.values()}
            return replace(target, note=suggest(wish, stored_names))
        return target

    local = list(filter(machine.has, wished))
    if not local and not wish and machine.probe_again():
        local = list(filter(machine.has, wished))
    if local:
        chosen = _preferred_class(standing, machine, local, problem)
        return _stored_target(latest[chosen], machine.device_of(chosen), wished, wish)
    if problem is None:
        return _local_target(standing, _usual_device(machine, None), wished, wish)
    if not wish or len(wished) > 1:
        raise _device_must_be_named(wished)

    (chosen,) = wished
    for device in machine.devices:
        if wish.strip().lower() in (device.facts.kind, device.facts.name.lower()):
            # This machine's own device is meant, though its winners are from another model or driver.
            return replace(_local_target(standing, device, wished, wish), tuned_on=chosen)
    return _stored_target(latest[chosen], None, wished, wish)


def _stored_under_alias(machine: ThisMachine, wish: str | None, stored: set[str]) -> set[str]:
    device = _usual_device(machine, wish)
    if device is None or not device.alias:
        return set()
    return {device.as_stored(stored.__contains__).device_class} & stored


def _device_must_be_named(classes: set[str]) -> InputError:
    if len(classes) > 1:
        cause = "several devices are stored, and none is this machine's"
    else:
        cause = "the device that is stored is not this machine's"
    heading = f"{cause}. Tune here, or name one with --device:"
    return InputError("\n  ".join([heading, *sorted(classes)]))


def _stored_target(won: Won, here: Device | None, wished: set[str], wish: str | None) -> Target:
    """Return the target for the class that this winner was tuned on."""
    names = (won.row["device"], won.facts.kind, won.device_class, won.row["device_class"])
    note = ""
    if wish and wish.lower() not in map(str.lower, names):
        note = f"{wish!r} was taken to mean {won.row['device']}"
    return Target(won.device_class, won.facts, here, tuned_on=won.device_class, wished=wished, note=note)


def _local_target(standing: Standing, device: Device | None, wished: set[str], wish: str | None) -> Target:
    """Return the target for a device of this machine. With no device, generic facts serve."""
    if device is None:
        return Target(None, DeviceFacts(), None, wished=wished, wish=wish)
    device = device.with_cores(1)
    standing.origins.facts.setdefault(device.device_class, device.facts)
    return Target(device.device_class, device.facts, device, wished=wished, wish=wish)


def _usual_device(machine: ThisMachine, wish: str | None) -> Device | None:
    """Return the device that a job here would take."""
    from tunefleet.cluster.pool.placement import choose_devices
    from tunefleet.devices.device import Node

    for device in machine.devices:
        if wish and plain_class(wish) == device.with_cores(1).device_class:
            return device
    node = Node("local", "local", "", 1, tuple(machine.devices))
    wishes = [wish] if wish else []
    return next(iter(choose_devices(node, machine.language, wishes)), None)


def _preferred_class(standing: Standing, machine: ThisMachine, classes: list[str], problem: Problem | None) -> str:
    """Of this machine's classes, take the usual device, then one that has tuned this problem, then the fewest cores."""
    if len(classes) == 1:
        return classes[0]
    usual = _usual_device(machine, None)
    winners = standing.winners(problem=to_json(problem))
    tuned = {won.device_class for won in winners}

    def rank(device_class: str) -> tuple[bool, bool, int, str]:
        cores = cores_of(device_class)
        is_usual = usual and usual.with_cores(cores).device_class == device_class
        return not is_usual, device_class not in tuned, cores, device_class

    return min(classes, key=rank)
