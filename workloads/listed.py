"""Tells whether a workload still offers a config, without building its space."""

from tunefleet.core.errors import InputError
from tunefleet.core.values import Config
from tunefleet.workloads.instance import Instance, c_text
from tunefleet.workloads.spaces import parameter_values


def is_listed(instance: Instance, config: Config) -> bool:
    """Whether the lists have its values as they are spelt, and it suits this problem and device."""
    space = instance.workload.space
    try:
        return bool(
            config.keys() == set(space.names)
            and all(_has_value(instance, name, config) for name in space.parameters)
            and instance.admits(config)
            and not instance.lacks(config)
            and instance.plan(config)
        )
    except InputError:
        return False


def _has_value(instance: Instance, name: str, config: Config) -> bool:
    """In source code, 2.0 is not 2."""
    values = parameter_values(instance, name)
    return config[name] in values and c_text(values[values.index(config[name])]) == c_text(config[name])
