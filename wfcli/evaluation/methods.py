"""The methods that an evaluation compares: models, other tools' output files, and Python functions."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

import wfcli
from wfcli import io
from wfcli.batch.inputs import make_absolute
from wfcli.batch.provenance import hash_file
from wfcli.choices import DEFAULT_MODEL
from wfcli.data.datasets.samples import Points, Source, describe_contents, list_clouds_by_name
from wfcli.devices import choose_device
from wfcli.errors import FileError, UsageError, WfError
from wfcli.evaluation.cases import Case
from wfcli.evaluation.options import EvaluationOptions
from wfcli.evaluation.protocol import CompletionProtocol
from wfcli.evaluation.report.scores import Row
from wfcli.io.errors import wrap_file_errors
from wfcli.models.checkpoint import Checkpoint, load_checkpoint, locate_checkpoint


@dataclass(frozen=True)
class Method(ABC):
    label: str  # unique within a comparison, and valid as a directory name
    path: Path | None

    @abstractmethod
    def predict(self, protocol: CompletionProtocol, cases: Sequence[Case]) -> list[io.Cloud | WfError]:
        """Return each case's prediction, or the error that prevents it."""

    def check_protocol(self, protocol: CompletionProtocol) -> list[str]:
        """Raise `WfError` if `protocol` cannot score this method. Return any notes on its scores."""
        return []

    def describe(self, seed: int) -> Row:
        """Return the JSON keys that identify this method's scores."""
        path = self.path and str(self.path.absolute())
        provenance = {"path": path, "sha256": None, "seed": seed, "version": wfcli.__version__}
        return {"method": self.label, "provenance": provenance}

    def create_error(self, case: Case, cause: str) -> WfError:
        return WfError(f"{self.label}: the prediction for {case.name} {cause}")


@dataclass(frozen=True)
class ModelMethod(Method):
    path: Path
    checkpoint: Checkpoint

    def predict(self, protocol: CompletionProtocol, cases: Sequence[Case]) -> list[io.Cloud | WfError]:
        return list(protocol.run_model(self.checkpoint, cases))

    def check_protocol(self, protocol: CompletionProtocol) -> list[str]:
        return protocol.check_checkpoint(self.checkpoint, self.path)

    def describe(self, seed: int) -> Row:
        description = super().describe(seed)
        description["provenance"]["sha256"] = hash_file(self.path)
        return {"model": self.checkpoint.model.name} | description


@dataclass(frozen=True)
class FileMethod(Method):
    path: Path
    files: Mapping[str, Path]  # by case name

    def predict(self, protocol: CompletionProtocol, cases: Sequence[Case]) -> list[io.Cloud | WfError]:
        predictions: list[io.Cloud | WfError] = []
        for case in cases:
            try:
                points = Source(self._find_file(case), columns=protocol.options.columns).read()
                predictions.append(io.Cloud(case.to_dataset_frame(points)))
            except FileError as error:
                predictions.append(error)
        return predictions

    def check_protocol(self, protocol: CompletionProtocol) -> list[str]:
        names = {*self.files, *(name.rpartition("/")[0] for name in self.files)}
        if names.isdisjoint(protocol.sample_names):
            raise FileError(
                self.path,
                f"has no cloud named after a case, such as {protocol.sample_names[0]}; "
                f"found {describe_contents(self.path)}; `save_inputs` writes the cases with their names",
            )
        return []

    def create_error(self, case: Case, cause: str) -> WfError:
        return FileError(self._find_file(case), f"the prediction {cause}")

    def _find_file(self, case: Case) -> Path:
        """A tool that mirrors PCN's `partial/` directory writes `NAME/00` for the case `NAME`."""
        names = [case.name, f"{case.name}/{case.source.path.stem}"] if case.source else [case.name]
        for name in names:
            if name in self.files:
                return self.files[name]
        raise FileError(self.path, f"has no cloud named {case.name}")


@dataclass(frozen=True)
class FunctionMethod(Method):
    function: Callable[[Points], ArrayLike]

    def predict(self, protocol: CompletionProtocol, cases: Sequence[Case]) -> list[io.Cloud | WfError]:
        return [self._predict_case(case) for case in cases]

    def _predict_case(self, case: Case) -> io.Cloud | WfError:
        # The function gets a copy, because the other methods use the same scan.
        points = np.asarray(self.function(np.array(case.scan)), np.float64)
        if points.shape[1:] != (3,) or not len(points):
            return self.create_error(case, f"has shape {points.shape}; expected (N, 3) with N above 0")
        return io.Cloud(points)


def create_labels(paths: Sequence[Path]) -> list[str]:
    """Return the shortest distinct tail of each path, with hyphens between its components."""
    tails = []
    for path in paths:
        absolute_path = make_absolute(path)
        components = [*absolute_path.parts[1:-1], absolute_path.name.removesuffix(".safetensors") or "root"]
        if absolute_path.name == "model.safetensors" and len(components) > 1:
            components.pop()
        tails.append(components)
    labels = [components[-1] for components in tails]
    for length in range(2, max(map(len, tails), default=0) + 1):
        counts = Counter(labels)
        labels = [
            label if counts[label] == 1 else "-".join(components[-length:])
            for label, components in zip(labels, tails, strict=True)
        ]
    return labels


def _list_predictions(directory: Path) -> dict[str, Path]:
    with wrap_file_errors(directory):
        if not directory.is_dir():
            raise FileError(directory, "is not a directory; `predictions` takes a directory of clouds")
    return list_clouds_by_name(directory)


def load_methods(options: EvaluationOptions) -> list[Method]:
    """Return the models, then the directories, then the functions. `save_inputs` alone needs no method."""
    models = options.models
    if not (models or options.predictions or options.functions or options.is_export_only):
        models = [DEFAULT_MODEL]
    checkpoint_paths = [locate_checkpoint(model) for model in models]
    directories = [Path(directory) for directory in options.predictions]
    labels = [*create_labels([*checkpoint_paths, *directories]), *options.functions]
    if repeated := [label for label, count in Counter(labels).items() if count > 1]:
        raise UsageError(f"{repeated[0]} is given twice; give each method once, under its own name")
    remaining_labels = iter(labels)
    device = choose_device(options.device)
    return [
        *(
            ModelMethod(next(remaining_labels), path, load_checkpoint(path, device))
            for path in checkpoint_paths
        ),
        *(FileMethod(next(remaining_labels), path, _list_predictions(path)) for path in directories),
        *(FunctionMethod(label, None, function) for label, function in options.functions.items()),
    ]


def get_method_directory(directory: Path | None, method: Method, method_count: int) -> Path | None:
    """Return where `method` writes its files: a subdirectory if there are several methods."""
    return directory / method.label if directory and method_count > 1 else directory
