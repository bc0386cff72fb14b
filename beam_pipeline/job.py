"""build(): the whole job, from its sources to a published dataset.

Beam takes seconds to load, so it is imported only for its options, or once there is work for a pipeline.
"""

import contextlib
import functools
import gc
import importlib.util
import logging
import os
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, TypeAlias, Unpack

from beam_pipeline.files import out_folder, storage
from beam_pipeline.files.archives.opening import clear_spool
from beam_pipeline.garbage import collect_seldom
from beam_pipeline.output import lock
from beam_pipeline.planning import out_check, several_sources
from beam_pipeline.problems import BuildError
from beam_pipeline.recipes.loading import load_recipe
from beam_pipeline.report.overview import overview
from beam_pipeline.settings import Launch, Runner, SettingKeywords, Settings
from beam_pipeline.sources import Found, Source
from beam_pipeline.spec import BuildSpec, files_named_by
from beam_pipeline.transforms import analyser, refusals
from beam_pipeline.update import guards, preview, stamp
from beam_pipeline.update.command import Command, GivenSource, Path, options_to_remember, settings_to_remember
from beam_pipeline.update.inputs import inputs_of
from runtime_loader.format.manifest import Manifest
from runtime_loader.format.plain import JsonObject, to_object
from runtime_loader.format.recipe import Recipe

if TYPE_CHECKING:
    from apache_beam.options.pipeline_options import PipelineOptions

Options: TypeAlias = "PipelineOptions | Sequence[str] | None"


def build(
    source: Path | Sequence[Path],
    out: Path,
    recipe: Path | Recipe = "retinanet",
    options: Options = None,
    *,
    format: str | None = None,
    images: Path | None = None,
    encoding: str | None = None,
    workers: int | None = None,
    **settings: Unpack[SettingKeywords],
) -> JsonObject | None:
    """Does what `anchorbeam build` does. Raises BuildError if it cannot.

    Args:
        source: A folder, a label or record file, an archive or a glob of images; or a list of these.
        out: The dataset's folder.
        recipe: A built-in name, a YAML file, or what `load_recipe` returns.
        options: Beam's, as PipelineOptions or as flags.
        format: Overrules detection.
        images: The folder of images, where it is not under `source`.
        encoding: The encoding of the label files, such as cp1251. The default is UTF-8.
        workers: Processes for the local runner, by default one a core; or for Spark on this machine.
        settings: split, shards, seed, limit, exclude, max_rejected, strict, overwrite, redo, keep_previous and
            break_lock, as the command's flags.

    Returns:
        What `anchorbeam inspect --json` prints, or None if the options ask only for a dry run or a template.
    """
    paths = [source] if isinstance(source, str | os.PathLike) else source
    sources = [GivenSource.of(path, format, images, encoding) for path in paths]
    with _process_settings_kept():
        job = Job(sources, out, load_recipe(recipe), options)
        return job.run(Settings(**settings), workers)


@contextlib.contextmanager
def _process_settings_kept() -> Iterator[None]:
    """Undoes what a build changes for the whole process, since the caller may go on to train in it."""
    import cv2

    handlers, threads, random_state = list(logging.root.handlers), cv2.getNumThreads(), random.getstate()
    thresholds = gc.get_threshold()
    collect_seldom()
    try:
        yield
    finally:
        logging.root.handlers[:] = handlers  # With Beam's handler, the caller's `logging.basicConfig` would do nothing.
        cv2.setNumThreads(threads)
        random.setstate(random_state)
        gc.set_threshold(*thresholds)


class Job:
    """One run of `build` or `update`, in the launcher: the process that the user started.

    `repeated` is the last build's command, if this is `anchorbeam update`. `recipe_file` is remembered for --unset.
    """

    def __init__(
        self,
        sources: Sequence[GivenSource],
        out: Path,
        recipe: Recipe,
        options: Options,
        repeated: Command | None = None,
        recipe_file: str | None = None,
    ) -> None:
        self._recipe_file = repeated.recipe_file if repeated else recipe_file
        self._given, self._recipe, self._repeated = list(sources), recipe, repeated
        self._runner = _runner(options, repeated.options if repeated else {})
        _check_platform(recipe)
        self._out = storage.absolute(out)
        self._spool = storage.join(self._out, out_folder.SPOOL_FOLDER)
        self._sources = [self._source(given) for given in sources]
        out_check.check_paths(self._sources, self._out)

    def _source(self, given: GivenSource) -> Source:
        return Source(
            given.path,
            self._spool,
            given.format,
            given.images,
            self._recipe.task,
            exclude=self._out,
            encoding=given.encoding,
            masks=bool(self._recipe.masks),
            keypoints=bool(self._recipe.keypoints),
            oriented=self._recipe.oriented,
            box_angles=self._recipe.image.box_angles,
        )

    def run(
        self,
        settings: Settings,
        workers: int | None,
        on_found: Callable[[Found], None] = lambda _: None,
        progress_file: str | None = None,
    ) -> JsonObject | None:
        """Builds the dataset, and returns what `build` does. On this machine, `on_found` is told what was detected."""
        if workers is not None and workers < 1:
            raise BuildError(f"--workers must be at least 1, not {workers}.")
        self._sources = [
            replace(
                source,
                mixes_splits=bool(settings.split),
                exclude_list=settings.exclude_list and settings.exclude_list.path,
            )
            for source in self._sources
        ]
        command = self._command(settings, workers)
        launch = Launch(
            # A job on Dataflow goes on without its launcher.
            launcher_holds_lock=not self._runner.outlives_launcher,
            is_template=self._runner.builds_graph_only,
            command=to_object(command),
            is_update=self._repeated is not None,
            source_prefixes=several_sources.key_prefixes([source.path for source in self._sources]),
        )
        spec = BuildSpec.of(self._out, self._recipe, settings, command.files)
        spec = replace(spec, progress_file=progress_file, launch=launch)
        if self._runner.is_local:
            with self._holding_out(spec):
                return overview(self._run_locally(spec, workers, on_found))
        return self._run_on_cluster(spec, workers)

    @contextlib.contextmanager
    def _holding_out(self, spec: BuildSpec) -> Iterator[None]:
        """Locks the output folder, and afterwards deletes the files that were unpacked from the sources."""
        with contextlib.ExitStack() as stack:
            with refusals.explained():
                stack.enter_context(lock.held(self._out, spec.launch.id, spec.settings.break_lock))
            stack.callback(self._clear_spool, spec.launch)
            yield

    def _clear_spool(self, launch: Launch) -> None:
        """Deletes the unpacked files, unless they may be another build's by now, or a running job's."""
        with contextlib.suppress(OSError):  # The build's own error is the one to report.
            if lock.is_held(self._out, launch.id) and (launch.launcher_holds_lock or not lock.is_with_a_job(self._out)):
                clear_spool(self._spool)

    def _command(self, settings: Settings, workers: int | None) -> Command:
        options, withheld = options_to_remember(self._runner.given)
        known = self._repeated.files if self._repeated else {}
        files = {name: known.get(name) or storage.absolute(name) for name in files_named_by(self._recipe)}
        remembered = settings_to_remember(settings)
        return Command(self._given, remembered, workers, options, withheld, files, recipe_file=self._recipe_file)

    def _run_locally(self, spec: BuildSpec, workers: int | None, on_found: Callable[[Found], None]) -> Manifest:
        published = _check_out(self._sources, self._repeated, spec)
        found = several_sources.find_all(self._sources)
        on_found(found)
        inputs = inputs_of(found, spec)
        with refusals.explained():
            is_unchanged = published and stamp.matches(inputs, published, spec)
            if published and is_unchanged and preview.rejections_are_unchanged(found, inputs, published, spec):
                return stamp.publish_unchanged(inputs, published, spec)
        with analyser.started_in_launcher(spec.recipe, self._runner.options) as analyse:
            with refusals.explained():
                planned = preview.plan_in_launcher(found, inputs, published, spec)
            from beam_pipeline.transforms import pipelines

            pipelines.run_locally(self._sources, found, planned, spec, self._runner.options, workers, analyse)
        manifest = out_folder.read_manifest(self._out)
        stamp.write(inputs, manifest, spec)
        return manifest

    def _run_on_cluster(self, spec: BuildSpec, workers: int | None) -> JsonObject | None:
        from beam_pipeline.transforms import pipelines

        check_out = functools.partial(_check_out, self._sources, self._repeated, spec)
        if spec.launch.is_template:
            spec = replace(spec, launch=replace(spec.launch, check_out=check_out))
        with contextlib.ExitStack() as stack:

            def before_running() -> None:
                stack.enter_context(self._holding_out(spec))
                check_out()

            pipelines.run_on_cluster(self._sources, spec, self._runner.options, workers, before_running)
            return None if self._runner.builds_graph_only else overview(out_folder.read_manifest(self._out))


def _check_out(sources: Sequence[Source], repeated: Command | None, spec: BuildSpec) -> Manifest | None:
    """Raises the refusals that need neither the sources' files nor a pipeline. Returns any published dataset."""
    with refusals.explained():
        out_check.check_contents(sources, spec.out, spec.settings.overwrite)
        published = out_folder.published(spec.out)
        if published and repeated:
            guards.check_sources_are_current(published, repeated, spec.out)
        if published:
            guards.check_command(published, spec)
        return published


def _check_platform(recipe: Recipe) -> None:
    """Raises BuildError if this machine cannot build with the recipe."""
    if sys.platform == "win32":
        raise BuildError("A build needs Linux or macOS. On Windows, run it in WSL.")
    if recipe.statistics and not importlib.util.find_spec("tensorflow_transform"):
        raise BuildError(
            "The statistics need tensorflow-transform, which is not installed. It exists only for Linux on x86-64 "
            "and for macOS on Arm. --set statistics=false builds without them."
        )


def _runner(options: Options, remembered: JsonObject) -> Runner:
    """Returns what the options ask for, without loading Beam if there are none.

    A process that has loaded Beam may still hold an earlier build's storage options, so there they are always reset.
    """
    if not (options or remembered or "apache_beam" in sys.modules):
        return Runner()
    from beam_pipeline import runners

    return runners.apply_options(options, remembered)
