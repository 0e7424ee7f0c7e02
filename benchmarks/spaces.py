"""Builds search spaces beside Kernel Tuner and pyATF, and checks that all three find the same configs."""

import argparse
import json
import resource
import time
from pathlib import Path

import numpy as np
from common import print_table

from tunefleet.search.expressions.parse import Expression
from tunefleet.search.space.axes import Axis
from tunefleet.search.space.points import points_of
from tunefleet.search.space.space import Space


def ours(parameters, conditions):
    space = Space([Axis.of(*item) for item in parameters.items()], [Expression(text) for text in conditions])

    def configs():
        columns = space.columns(points_of(space, space.count, np.random.default_rng(0)))
        values = [np.array(column.values)[column.positions].tolist() for column in columns.values()]
        return zip(*values, strict=True)

    return configs


def kernel_tuner(parameters, conditions):
    from kernel_tuner.searchspace import Searchspace

    space = Searchspace(parameters, conditions, max_threads=2**31)
    return lambda: space.list


def pyatf(parameters, conditions):
    from pyatf import TP, Set
    from pyatf.search_space import SearchSpace

    names = list(parameters)
    tuning_parameters = []
    for position, name in enumerate(names):
        # pyATF wants each condition as a function, on the last parameter that it names.
        own = [parsed for parsed in map(Expression, conditions) if max(map(names.index, parsed.names)) == position]
        tuning_parameters.append(TP(name, Set(*parameters[name]), as_function(own)))
    space = SearchSpace(*tuning_parameters, enable_1d_access=True, verbosity=0)

    def configs():
        for index in range(space.constrained_size):
            config = space.get_configuration(index)
            yield tuple(config[name] for name in names)

    return configs


def as_function(conditions):
    """Return a function that says whether all the conditions hold, or None if there are none."""
    if not conditions:
        return None
    arguments = ", ".join(sorted({name for condition in conditions for name in condition.names}))
    body = " and ".join(f"({condition.text})" for condition in conditions)
    return eval(f"lambda {arguments}: {body}")


def best_of(repeats, build, *arguments):
    """`build` makes a space, and returns a function that lists its configs. Only the making is timed."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        configs = build(*arguments)
        times.append(time.perf_counter() - started)
    return min(times), set(configs())


def compare(path):
    described = json.loads(path.read_text())["ConfigurationSpace"]
    parameters = {each["Name"]: Expression(each["Values"]).evaluate({}) for each in described["TuningParameters"]}
    conditions = [each["Expression"] for each in described["Conditions"]]
    ours_s, our_configs = best_of(5, ours, parameters, conditions)
    peers_s = []
    for peer in (kernel_tuner, pyatf):
        seconds, configs = best_of(5, peer, parameters, conditions)
        assert configs == our_configs, "the configs differ"
        peers_s.append(seconds)
    times = [f"{seconds * 1e3:.1f}" for seconds in (ours_s, *peers_s)]
    return [path.name, f"{len(our_configs):,}", *times, f"{min(peers_s) / ours_s:.1f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="T1 files, such as those of the FAIR Benchmark Hub")
    files = parser.parse_args().files
    started = time.perf_counter()
    axes = [Axis.of(f"P{i}", range(10)) for i in range(12)]
    chain = Space(axes, [Expression(f"P{i} <= P{i + 1}") for i in range(11)])
    seconds = time.perf_counter() - started
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"P0 <= ... <= P11: {chain.size:,} configs in {seconds:.3f} s; the process peaked at {megabytes:.0f} MB\n")
    print_table(
        ["Space", "Configs", "tunefleet, ms", "Kernel Tuner, ms", "pyATF, ms", "Times faster"], map(compare, files)
    )


if __name__ == "__main__":
    main()
