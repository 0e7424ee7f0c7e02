"""`tune replay`: a strategy's score on a recorded space."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

from tunefleet.cli import options
from tunefleet.cli.output import say, say_json, say_table, stdout_reserved
from tunefleet.cli.values import parse_budget, parse_share
from tunefleet.reports.units import format_ms

if TYPE_CHECKING:
    from tunefleet.replaying import ReplayResult

_MILESTONES = (10, 25, 50, 100, 200, 500, 1000)


def replay(
    context: Context,
    space: Annotated[str, Argument(metavar="SPACE.parquet", help="Parameter columns, then time_ms, then any metrics.")],
    strategy: options.StrategyName = "guided",
    budget: Annotated[str, Option(metavar="N|auto|all", help="Evaluations in each run.")] = "100",
    seeds: Annotated[int, options.count(1, "K", "How many runs.")] = 20,
    in_flight: Annotated[int, options.count(1, "Q", "How many workers to pretend.")] = 1,
    warm_start: Annotated[
        list[str] | None, Option(metavar="FILE", help="A recorded space to learn from. Repeatable.")
    ] = None,
    noise: Annotated[str, Option(metavar="5%", help="Disturb the times that the strategy sees.")] = "0",
    wall_clock: Annotated[
        bool, Option("--wall-clock", help="Charge each trial its compile_ms and its launches, and report seconds.")
    ] = False,
    compile_cores: Annotated[
        int | None, options.count(1, "N", "With --wall-clock, the cores that build for each worker. Default: 1.")
    ] = None,
    minimise: options.Minimise = None,
    maximise: options.Maximise = None,
    require: options.Require = None,
    as_json: options.Json = False,
) -> None:
    """Score a strategy on a recorded space, with no device."""
    import tunefleet

    with stdout_reserved():
        result = tunefleet.replay(
            space,
            strategy,
            budget=parse_budget(budget),
            seeds=seeds,
            in_flight=in_flight,
            warm_start=warm_start or (),
            noise=parse_share(noise, "--noise"),
            wall_clock=wall_clock,
            compile_cores=compile_cores,
            **options.aims_of(context),
        )
    if as_json:
        say_json(asdict(result))
    else:
        _show(result)


def _show(result: "ReplayResult") -> None:
    say(f"{result.strategy} on {result.size:,} configs, whose {_optimum(result)}")
    last = len(result.curve)
    steps = [step for step in _MILESTONES if step < last]
    rows = [[step, f"{result.curve[step - 1]:.3f}"] for step in [*steps, last]]
    say_table(["evaluations", "fraction"], rows, "  ")
    if result.timeline:
        _show_timeline(result.timeline)
    if result.budget == "auto":
        span = f"{min(result.evaluations):,} to {max(result.evaluations):,}"
        say(f"The searches ended after {span} evaluations, {result.mean_evaluations:,.1f} on average.")
    if result.mean_seconds is not None:
        cores = f"{result.compile_cores} compiling core(s)"
        say(f"With {cores}, a search takes {result.mean_seconds:,.1f} simulated seconds.")
    mean = f"{result.mean_fraction:.3f}"
    if result.standard_error is not None:
        mean += f" ± {result.standard_error:.3f}"
    whole = "hypervolume" if len(result.front[0]) > 1 else "optimum"
    say(f"Mean fraction of the {whole} over {result.seeds} seed(s): {mean}")


def _optimum(result: "ReplayResult") -> str:
    best = result.front[0]
    if len(best) > 1:
        return f"front of {' and '.join(best)} has {len(result.front):,} point(s)"
    ((metric, value),) = best.items()
    return f"optimum takes {format_ms(value)}" if metric == "time_ms" else f"optimum has {metric}={value:.4g}"


def _show_timeline(timeline: list[tuple[float, float]]) -> None:
    """Show the end, and the moments at a half, a quarter and so on of the time until then."""
    end_s, _ = timeline[-1]
    rows = []
    for share in (1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1):
        fraction = max((fraction for second, fraction in timeline if second <= share * end_s), default=0)
        rows.append([f"{share * end_s:,.1f}", f"{fraction:.3f}"])
    say_table(["simulated seconds", "fraction"], rows, "  ")


COMMANDS = (replay,)
