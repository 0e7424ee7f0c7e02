"""Tells whether a workload still offers a config, without building its space."""

from tunefleet.core.errors import InputError
from tunefleet.core.values import Config, Value
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.spaces import parameter_values
from tunefleet.workloads.templates import c_text


def is_listed(instance: Instance, config: Config) -> bool:
    """Whether the lists have its values as they are spelt, and it suits this problem and device."""
    space = instance.workload.space
    if config.keys() != set(space.names):
        return False
    if instance.workload.call_of and instance.problem != instance.workload.problem:
        return True  # Each call may have its own configs, and the function's digest covers them all.
    try:
        if not all(_has_value(instance, name, config[name]) for name in space.parameters):
            return False
        if not instance.admits(config) or instance.lacks(config):
            return False
        instance.plan(config)
    except InputError:
        return False
    return True


def _has_value(instance: Instance, name: str, value: Value) -> bool:
    """In source code, 2.0 is not 2."""
    values = parameter_values(instance, name)
    if value not in values:
        return False
    listed = values[values.index(value)]
    return c_text(listed) == c_text(value)
