"""The `anchorbeam` command. Each subcommand is a module that is imported only to run, so `--help` answers at once."""

import atexit
import gc
import importlib
import io
import os
import select
import sys
from collections.abc import Sequence

from beam_pipeline.cli.arguments import parse
from beam_pipeline.garbage import collect_seldom
from beam_pipeline.problems import BuildError
from beam_pipeline.wording import printable_lines
from runtime_loader.format.manifest import DatasetError

# These are the exit statuses that a shell reports for SIGINT and SIGPIPE.
INTERRUPTED = 130
OUTPUT_CLOSED = 141


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command line `argv`, by default this process's own, and returns the exit status."""
    collect_seldom()
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # The terminal's encoding may lack a letter of a name.
    try:
        try:
            return _run_command(sys.argv[1:] if argv is None else argv)
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        # A program such as `head` has read enough. Python flushes once more at exit, and would report that failure.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return OUTPUT_CLOSED


def _run_command(argv: Sequence[str]) -> int:
    """Runs one subcommand and returns its exit status. An expected error is printed without a traceback."""
    try:
        arguments = parse(argv)
        return importlib.import_module(f"beam_pipeline.cli.{arguments.command}").run(arguments)
    except (BuildError, DatasetError, OSError) as error:
        if isinstance(error, BrokenPipeError) and _stdout_has_no_reader():
            raise
        print(f"anchorbeam: {printable_lines(str(error)).rstrip()}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as interrupt:  # On Dataflow it says what became of the job.
        print(f"anchorbeam: {str(interrupt) or 'stopped. The same command goes on from here.'}", file=sys.stderr)
        return INTERRUPTED


def _stdout_has_no_reader() -> bool:
    """Returns whether standard output is a closed pipe. A lost connection raises BrokenPipeError too."""
    poll = select.poll()
    poll.register(1, select.POLLERR | select.POLLHUP)
    return bool(poll.poll(0))
