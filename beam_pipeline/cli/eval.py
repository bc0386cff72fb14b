"""`anchorbeam eval`: scores COCO results, or DOTA's Task 1 files, against one split, and explains the errors."""

import argparse
import json
import os
import sys

from rich.table import Column, Table

from beam_pipeline.cli import terminal
from beam_pipeline.files import out_folder, storage
from beam_pipeline.files.paths import store_of
from beam_pipeline.problems import BuildError
from beam_pipeline.report.errors import page as errors_page
from beam_pipeline.wording import counted, printable, short
from runtime_loader.format.plain import JsonObject
from runtime_loader.reading.folder import Folder
from runtime_loader.reading.selection import Selection
from runtime_loader.scoring import dota, evaluation, results_file
from runtime_loader.scoring.metrics import KINDS

_BY_CLASS = ("AP", "AP50", "AP75", "AR")


def run(arguments: argparse.Namespace) -> int:
    if arguments.beam:
        terminal.use_storage_options(arguments)
    out, split = storage.absolute(arguments.out), arguments.split
    manifest = out_folder.read_manifest(out)
    if split not in manifest.splits:
        raise BuildError(f"{arguments.out} has the splits {', '.join(manifest.splits)}. Choose one with --split.")
    if arguments.report is not None:
        errors_page.check_replaceable(arguments.report, out)
    folder = Folder(out, store_of(out))
    try:
        evaluated = evaluation.evaluate(
            _read_results(arguments.results),
            split,
            manifest,
            lambda name: Selection(folder, manifest, name).records(),
            folder.read,
        )
    except ValueError as error:
        raise BuildError(str(error)) from error

    scores = evaluated.scores
    if arguments.json:
        print(json.dumps(scores, indent=1))
    else:
        print(f"{split}: {counted(scores['images'], 'image')}, {counted(scores['results'], 'result')}")
        for kind in KINDS:
            if kind in scores:
                _print_scores(kind, scores[kind], scores["without_leaks"])
        if dota.KEY in scores:
            _print_dota_scores(scores[dota.KEY], scores["without_leaks"])
        if scores["errors"]:
            _print_errors(scores["errors"], arguments.report)
    for warning in scores["warnings"]:
        print(f"anchorbeam: {printable(warning)}", file=sys.stderr)
    if arguments.report:
        errors_page.write(arguments.report, out, manifest, evaluated, storage.absolute(arguments.results))
        print(f"Wrote {printable(arguments.report)}", file=sys.stderr if arguments.json else sys.stdout)
    return 0


def _read_results(given: str) -> object:
    """Returns the content of a JSON file, or the results in a Task1_CLASS.txt file or in a folder of them."""
    path = storage.absolute(given)
    if os.path.isdir(storage.for_system(path)) or not storage.exists(path):
        if not (files := [file for file in storage.list_files(path) if dota.RESULT_FILE.fullmatch(file.name)]):
            raise BuildError(f"There is no file {given}, and no such folder with Task1_CLASS.txt files.")
        return dota.parse({file.name: storage.read(file.path) for file in files})
    content = storage.read(path)
    return dota.parse({given: content}) if dota.RESULT_FILE.fullmatch(path) else results_file.from_json(content, given)


def _print_scores(kind: str, scores: JsonObject, without_leaks: JsonObject | None) -> None:
    screen = terminal.console()
    screen.print(f"\n{kind.replace('_', ' ').capitalize()}: {_format_overall(scores)}")
    if without_leaks:
        leaked = counted(without_leaks["leaked_images"], "leaked image")
        screen.print(f"Without {leaked}: {_format_overall(without_leaks[kind])}")
    table = Table("class", box=None, pad_edge=False)
    for column in ("objects", *_BY_CLASS):
        table.add_column(column, justify="right")
    for name, class_scores in scores["classes"].items():
        table.add_row(
            short(name), f"{class_scores['objects']:,}", *(_format_score(class_scores[column]) for column in _BY_CLASS)
        )
    screen.print(table)
    screen.print(f"The best {scores['max_detections']:,} results of each class in an image count.")


def _print_dota_scores(scores: JsonObject, without_leaks: JsonObject | None) -> None:
    screen = terminal.console()
    screen.print(f"\nDOTA's Task 1: mAP {_format_score(scores['mAP'])}")
    if without_leaks:
        leaked = counted(without_leaks["leaked_images"], "leaked image")
        screen.print(f"Without {leaked}: mAP {_format_score(without_leaks[dota.KEY]['mAP'])}")
    table = Table("class", Column("objects", justify="right"), Column("AP", justify="right"), box=None, pad_edge=False)
    for name, class_scores in scores["classes"].items():
        table.add_row(short(name), f"{class_scores['objects']:,}", _format_score(class_scores["AP"]))
    screen.print(table)
    screen.print("This is the 11-point AP at an IoU above 0.5. Difficult objects count neither way.")


def _print_errors(errors: JsonObject, report: str | None) -> None:
    screen = terminal.console()
    lost = ", ".join(f"{error} {value:.3f}" for error, value in errors["AP_lost"].items())
    screen.print(f"\nAP50 lost to errors: {lost}")
    if errors["threshold"] is not None:
        shares = ", ".join(f"{name} {errors[name]:.3f}" for name in ("precision", "recall", "F1"))
        screen.print(f"At the best threshold, {errors['threshold']:.3g}: {shares}")
    if errors["suspects"] and not report:
        screen.print("Some labels may be wrong. --report FILE.html shows them, and the worst images.")


def _format_overall(scores: JsonObject) -> str:
    names = [name for name in evaluation.OVERALL if name in scores]
    return ", ".join(f"{name.replace('_', ' ')} {_format_score(scores[name])}" for name in names)


def _format_score(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"
