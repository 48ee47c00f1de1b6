"""From the environment to a running command, and from its failure to an exit code."""

import contextlib
import logging
import os
import signal
import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from types import FrameType

import typer

from updater.compare.profile import no_rolls
from updater.errors import Stopped, UpdaterError, UsageError
from updater.exports.datasets import Dataset, find_dataset
from updater.logs.lines import JsonLines, log_failure
from updater.progress import Progress
from updater.services import Services
from updater.settings import Reading, Settings, read_settings

log = logging.getLogger("updater")

ENGINE, EXPORT, REDIS, DATABASE = "es_host", "export_source", "redis_url", "database_url"
# A command's needs are settings, and these two: a dataset that has rolls, and one that has loads.
ROLLS, LOADS = "rolls", "loads"
# Docker waits 10 s between SIGTERM and SIGKILL.
_GRACE_SECONDS = 9
_QUICK_TIMEOUT_SECONDS = 20


@contextlib.contextmanager
def invocation(*needs: str, local: bool, quick: bool = False) -> Iterator[tuple[Services, Progress]]:
    """`quick` is for commands that only read, where somebody waits for the answer."""
    reading = read_environment(local=local)
    dataset = check_needs(reading, needs)
    with reporting(reading.settings) as progress:
        settings = reading.valid()
        assert dataset is not None
        with connected(settings, progress, local=local, quick=quick) as services:
            services.use(dataset)
            yield services, progress


@contextlib.contextmanager
def one_off(*needs: str, problems: Iterable[str], index: str, local: bool) -> Iterator[tuple[Services, Progress]]:
    """For a command whose arguments name its subject, so that its logs are about no dataset of the variables."""
    reading = read_environment(local=local)
    with reporting(reading.settings.model_copy(update={"es_index": "", "es_alias": index})) as progress:
        reading.problems += problems
        reading.require(*needs)
        with connected(reading.valid(), progress, local=local and ENGINE in needs, quick=False) as services:
            yield services, progress


def flag_problems(flag: str, text: str | None, parse: Callable[[str], object]) -> Iterator[str]:
    try:
        if text is not None:
            parse(text)
    except ValueError as error:
        yield f"{flag} is not valid; {error}"


def read_environment(*, local: bool) -> Reading:
    reading = read_settings(os.environ, Path(".env"))
    if local:
        reading.variable_of |= {ENGINE: "--local", REDIS: "--local"}
    return reading


def check_needs(reading: Reading, needs: Collection[str]) -> Dataset | None:
    """Adds to the reading's problems, and gives its settings the index that the dataset names."""
    settings = reading.settings
    try:
        dataset, problems = find_dataset(settings.es_index, settings.mappings_dir), []
    except UsageError as error:
        dataset, problems = None, list(error.problems)
    is_loaded = dataset is None or dataset.format != "none"
    if dataset and dataset.index and not settings.es_alias:
        reading.settings = settings.model_copy(update={"es_alias": dataset.index})
    if (ROLLS in needs or not is_loaded) and not settings.has_rolls:
        reading.problems.append(no_rolls(settings.es_index))
    elif LOADS in needs and not is_loaded:
        reading.problems.append(
            f'The dataset {settings.es_index} has "format": "none", so it has no loads and its index is only read. '
            "`updater run` compares it."
        )
    else:
        unused = {ROLLS, LOADS, *(() if is_loaded else [EXPORT]), *(() if settings.has_rolls else [REDIS, DATABASE])}
        reading.require(*(setting for setting in needs if setting not in unused))
    reading.problems += problems
    return dataset


@contextlib.contextmanager
def connected(settings: Settings, progress: Progress, *, local: bool, quick: bool) -> Iterator[Services]:
    with contextlib.ExitStack() as running:
        if local:
            from updater.local.stack import local_stack

            stack = running.enter_context(local_stack(progress, postgres=False, keep_data=True))
            progress.end()
            no_security = dict.fromkeys(("es_username", "es_password", "es_api_key"), "")
            settings = settings.model_copy(update={ENGINE: (stack.es_url,), REDIS: stack.redis_url, **no_security})
        services = Services(settings, time.time, timeout=_QUICK_TIMEOUT_SECONDS if quick else None)
        running.callback(services.close)
        yield services


@contextlib.contextmanager
def reporting(settings: Settings) -> Iterator[Progress]:
    """Logs go to stderr, signals raise Stopped, and a failure becomes a message and an exit code."""
    handler, progress = _stderr(settings)
    handler.setLevel(settings.log_level)
    # Libraries log URLs and tracebacks for failures that we explain ourselves.
    logging.getLogger().addHandler(logging.NullHandler())
    log.setLevel(min(logging.INFO, settings.log_level))
    log.addHandler(handler)
    former = {number: signal.signal(number, _stop) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield progress
    except (typer.Exit, BrokenPipeError):
        raise
    except Stopped as stop:
        log_failure(log, stop)
        raise typer.Exit(128 + stop.signal_number) from None
    except Exception as error:
        if isinstance(error, UsageError):
            handler.setLevel(min(handler.level, logging.ERROR))
        log_failure(log, error)
        raise typer.Exit(error.exit_code if isinstance(error, UpdaterError) else 1) from None
    finally:
        progress.end()
        log.removeHandler(handler)
        for number, action in former.items():
            signal.signal(number, action)


def _stderr(settings: Settings) -> tuple[logging.Handler, Progress]:
    if sys.stderr.isatty():
        from rich.console import Console

        from updater.cli.terminal import ProgressBar, ReadableLines

        console = Console(stderr=True, highlight=False)
        return ReadableLines(console), ProgressBar(console)
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines(settings.environment, settings.alias, settings.es_index))
    return handler, Progress()


def _stop(number: int, _frame: FrameType | None) -> None:
    def exit_now(_number: int, _frame: FrameType | None) -> None:
        # This skips all clean-up. The next run recovers, as it does from a crash.
        os._exit(128 + number)

    # A second Ctrl-C exits at once. A second SIGTERM is often the same one, passed on by a wrapper.
    signal.signal(signal.SIGINT, exit_now)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGALRM, exit_now)
    signal.alarm(_GRACE_SECONDS)
    raise Stopped(number)
