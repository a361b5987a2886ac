"""`armrun bench --host`: a run's outcomes as messages, from the board to the desk."""

import io
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, redirect_stderr
from dataclasses import asdict, replace
from pathlib import Path

import click
from click.core import ParameterSource

from armrun.cli.unused import typed_options
from armrun.errors import Error
from armrun.report.text import notice
from armrun.tools.bench import remote
from armrun.tools.bench.benchmark import Schedule, Setup
from armrun.tools.bench.layer_times import Recording
from armrun.tools.bench.results import Machine, Result, typed

# A run gives its machine, each model's results or error, and then the machine as it is after.
Outcome = Machine | tuple[Result, Recording] | Error


def run_on(
    host: str, program: str, paths: Sequence[Path], setup: Setup
) -> Generator[Outcome, None, None]:
    request = {"setup": asdict(setup), "typed": list(typed_options())}
    try:
        with closing(remote.ask(host, program, paths, request)) as messages:
            for message in messages:
                notice(*(f"{host}: {line}" for line in message["notices"].splitlines()))
                if "machine" in message:
                    yield replace(typed(Machine, message["machine"]), host=host)
                elif "result" in message:
                    result = replace(typed(Result, message["result"]), host=host)
                    yield result, typed(Recording, message["recording"])
                else:
                    yield Error(f"{host}: {message['error']}")
    except Error as error:
        yield Error(f"{host}: {error}")


def serve(run: Callable[[Sequence[Path], Setup], Iterator[Outcome]]) -> None:
    with remote.serving() as (request, paths, send), redirect_stderr(io.StringIO()) as notices:
        for name in request["typed"]:
            click.get_current_context().set_parameter_source(name, ParameterSource.COMMANDLINE)
        given = request["setup"]
        shapes = {name: tuple(shape) for name, shape in given["shapes"].items()}
        setup = Setup(**given | {"schedule": Schedule(**given["schedule"]), "shapes": shapes})

        def say(**message: object) -> None:
            send(notices=notices.getvalue(), **message)
            notices.truncate(notices.seek(0))

        try:
            for outcome in run(paths, setup):
                if isinstance(outcome, tuple):
                    say(result=asdict(outcome[0]), recording=asdict(outcome[1]))
                elif isinstance(outcome, Machine):
                    say(machine=asdict(outcome))
                else:
                    say(error=str(outcome))
        except Error as error:
            say(error=str(error))
