"""The policy that did best in the evaluations: its weights as data, its export and its score."""

from collections.abc import Callable
from dataclasses import MISSING, dataclass, replace
from pathlib import Path

from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from ..._files import settled, write_folder
from ..._options import Options, option
from ..._spaces.errors import warn
from ..folder import WEIGHTS, RunFolder, read_json, reading, write_json
from ..run import Run
from .weights import Weights, write_weights

_SCORE, _GRAPH = "best.json", "saved_model.pb"


@dataclass(frozen=True)
class Score(Options):
    """The result of one evaluation."""

    steps: int = option(MISSING, "When it was played.", least=0)
    value: float = option(MISSING, "The mean return.")
    is_cut: bool = option(False, "An episode had not ended, so `value` only serves to rank.")


class BestPolicy:
    """Writes the weights, then the export, then the score, which says that all three agree."""

    def __init__(self, folder: RunFolder, reach: int | None) -> None:
        """Reads what an earlier call has left, and raises ValueError if that is damaged."""
        self._folder = folder
        exported = read_score(folder.path, reach) if (folder.path / _SCORE).exists() else None
        exported = exported if _has_export(folder.policy) else None
        self._has_weights = folder.best_weights.exists()  # not in a folder of format 1
        self._score = read_score(folder.best_weights, reach) if self._has_weights else exported
        self._is_exported = bool(exported and self._score and exported.steps == self._score.steps)

    def load(self, run: Run) -> None:
        """Reads the best weights into the run, if there are any."""
        if self._has_weights:
            Weights.read(self._folder.best_weights).restore(run)

    def resume(self, run: Run, checkpoint: Path, play: Callable[[Run], Score] | None) -> None:
        """Finishes an export that was cut short, and lets the best play on today's env."""
        if self._score and self._has_weights and (play or not self._is_exported):
            self.load(run)
            is_exported = self._is_exported or self._export(run)
            self._score = replace(play(run), steps=self._score.steps) if play else self._score
            if is_exported:
                _write_score(self._score, self._folder.path)
            Weights.read(checkpoint).restore(run)

    def offer(self, run: Run, score: Score) -> None:
        """Keeps the present policy unless an earlier one did better."""
        if self._score is None or score.value >= self._score.value:
            self._score = score
            what = "the checkpoint of the best policy"
            with write_folder(self._folder.best_weights, what, (_SCORE, *WEIGHTS)) as draft:
                write_weights(run, draft)
                _write_score(score, draft)
            if self._export(run):
                _write_score(score, self._folder.path)

    def _export(self, run: Run) -> bool:
        """Gives whether it could. A policy that no export holds is still worth training."""
        try:
            run.export(self._folder.policy)
        except ValueError as error:
            warn(
                f"train: {self._folder.policy} does not get the best policy, which "
                f"load_run(folder, best=True) still gives. {error}"
            )
            return False
        return True


def read_score(folder: Path, reach: int | None) -> Score:
    """Reads the score in a folder, of a run that cannot have gone beyond the step `reach`."""
    with reading(folder / _SCORE):
        stored = read_json(settled(folder / _SCORE))
        score = Score(stored["steps"], stored["return"], stored.get("cut", False))
        if reach and score.steps > reach:
            raise ValueError(f"the run has never reached step {score.steps:,}")
        return score


def _write_score(score: Score, folder: Path) -> None:
    stored = {"steps": score.steps, "return": score.value} | ({"cut": True} if score.is_cut else {})
    write_json(folder / _SCORE, stored, "the best score")


def _has_export(folder: Path) -> bool:
    """Reads an export's files without loading it, which would run its graph."""
    if not (folder / _GRAPH).exists() and not (folder / "variables").exists():
        return False
    fix = f"Restore it, or delete {folder} to have the best policy exported again."
    with reading(folder / _GRAPH, fix):
        graph = (folder / _GRAPH).read_bytes()
        if not SavedModel.FromString(graph).meta_graphs or b"format_version" not in graph:
            raise ValueError("it is no export of a policy")
    Weights.read(folder / "variables", "variables", fix).arrays()
    return True
