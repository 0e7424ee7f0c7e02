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
        return zip(*(np.array(each.values)[each.positions].tolist() for each in columns.values()), strict=True)

    return configs


def kernel_tuner(parameters, conditions):
    from kernel_tuner.searchspace import Searchspace

    space = Searchspace(parameters, conditions, max_threads=2**31)
    return lambda: space.list


def pyatf(parameters, conditions):
    from pyatf import TP, Set
    from pyatf.search_space import SearchSpace

    tps, names = [], list(parameters)
    for position, name in enumerate(names):
        # pyATF wants each condition as a function, on the last parameter that it names.
        own = [each for each in map(Expression, conditions) if max(map(names.index, each.names)) == position]
        arguments = ", ".join(sorted({name for each in own for name in each.names}))
        test = eval(f"lambda {arguments}: " + " and ".join(f"({each.text})" for each in own)) if own else None
        tps.append(TP(name, Set(*parameters[name]), test))
    space = SearchSpace(*tps, enable_1d_access=True, verbosity=0)
    return lambda: (tuple(map(space.get_configuration(index).get, names)) for index in range(space.constrained_size))


def best_of(repeats, build, *arguments):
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
    times, found = zip(
        *(best_of(5, build, parameters, conditions) for build in (ours, kernel_tuner, pyatf)), strict=True
    )
    assert found[0] == found[1] == found[2], "the configs differ"
    return [
        path.name,
        f"{len(found[0]):,}",
        *(f"{each * 1e3:.1f}" for each in times),
        f"{min(times[1:]) / times[0]:.1f}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="T1 files, such as those of the FAIR Benchmark Hub")
    files = parser.parse_args().files
    started = time.perf_counter()
    chain = Space(
        [Axis.of(f"P{i}", range(10)) for i in range(12)], [Expression(f"P{i} <= P{i + 1}") for i in range(11)]
    )
    seconds, megabytes = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"P0 <= ... <= P11: {chain.size:,} configs in {seconds:.3f} s; the process peaked at {megabytes:.0f} MB\n")
    print_table(
        ["Space", "Configs", "tunefleet, ms", "Kernel Tuner, ms", "pyATF, ms", "Times faster"], map(compare, files)
    )


if __name__ == "__main__":
    main()
