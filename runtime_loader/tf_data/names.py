"""Keeps file names away from XLA, which refuses a step that is given a string, even one that it does not use.

A dataset cannot know whether its consumer compiles. So the names that `Data.dataset` adds by itself reach Python code,
and are left out on the two ways into a compiled step: the iterator's own ops, and a `tf.function`'s arguments.
"""

from collections.abc import Iterator, Mapping, Sequence

import tensorflow as tf

from runtime_loader.tf_data.delivery import DatasetWrapper


@tf.autograph.experimental.do_not_convert
def _without_names(images: object, targets: object) -> tuple[object, object]:
    if isinstance(targets, dict):
        targets = {key: values for key, values in targets.items() if key != "name"}
    return images, targets


class NamesForPython(DatasetWrapper):
    """A dataset of (images, targets) whose targets hold `name` in a Python loop, but not in Keras."""

    def __iter__(self) -> tf.data.Iterator:
        iterator = iter(self._wrapped)
        return _NamesForPythonIterator(iterator) if tf.executing_eagerly() else iterator


@tf.data.Iterator.register
class _NamesForPythonIterator(tf.experimental.ExtensionType):
    """Gives names only to an eager `next`, which is what a `for` loop calls.

    Keras' `fit` calls `get_next` or `get_next_as_optional`, or passes the iterator to a `tf.function`. An ExtensionType
    keeps its class there.
    """

    with_names: tf.data.Iterator

    @property
    def element_spec(self) -> object:
        return _without_names(*self.with_names.element_spec)

    def __iter__(self) -> "_NamesForPythonIterator":
        return self

    def __next__(self) -> object:
        if not tf.executing_eagerly():
            return self.get_next()
        images, targets = next(self.with_names)
        return images, _TargetsWithNames(targets)

    @tf.autograph.experimental.do_not_convert
    def get_next(self) -> object:
        return _without_names(*self.with_names.get_next())

    @tf.autograph.experimental.do_not_convert
    def get_next_as_optional(self) -> tf.experimental.Optional:
        element = self.with_names.get_next_as_optional()
        return tf.cond(
            element.has_value(),
            lambda: tf.experimental.Optional.from_value(_without_names(*element.get_value())),
            lambda: tf.experimental.Optional.empty(self.element_spec),
        )


class _TargetsWithNames(dict[str, tf.Tensor]):
    """An ordinary dict of targets, except that a `tf.function` receives it without `name`."""

    def __tf_tracing_type__(self, _: object) -> "_SomeKeys":
        # A function's results are described in this way too. They are symbolic, and must be described whole.
        whole = tf.is_symbolic_tensor(self.get("name"))
        keys = sorted(key for key in self if whole or key != "name")
        return _SomeKeys({key: tf.type_spec_from_value(self[key]) for key in keys})


class _SomeKeys(tf.types.experimental.TraceType):
    """Tells `tf.function` to take only these keys of a dict. Each method applies TensorFlow's own to every key."""

    def __init__(self, specs: dict[str, tf.TypeSpec]) -> None:
        self._specs = specs

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _SomeKeys) and self._specs == other._specs

    def __hash__(self) -> int:
        return hash(tuple(self._specs))

    def is_subtype_of(self, other: object) -> bool:
        return self == other

    def most_specific_common_supertype(self, others: Sequence[object]) -> "_SomeKeys | None":
        return self if all(self == other for other in others) else None

    def placeholder_value(self, context: object) -> dict[str, tf.Tensor]:
        return {key: spec.placeholder_value(context) for key, spec in self._specs.items()}

    def cast(self, value: Mapping[str, tf.Tensor], context: object) -> dict[str, tf.Tensor]:
        return {key: spec.cast(value[key], context) for key, spec in self._specs.items()}

    def to_tensors(self, value: Mapping[str, tf.Tensor]) -> list[tf.Tensor]:
        return [tensor for key, spec in self._specs.items() for tensor in spec.to_tensors(value[key])]

    def from_tensors(self, tensors: Iterator[tf.Tensor]) -> dict[str, tf.Tensor]:
        return {key: spec.from_tensors(tensors) for key, spec in self._specs.items()}

    def flatten(self) -> list[tf.TypeSpec]:
        return [part for spec in self._specs.values() for part in spec.flatten()]
