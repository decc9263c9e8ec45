"""What `evaluate` returns, and how it shows itself."""

from __future__ import annotations

import base64
import html
import io
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from .._spaces import nest
from .._spaces.errors import show
from .ops import Nest

if TYPE_CHECKING:
    from tf_agents.environments import PyEnvironment, TFEnvironment

MOST_FRAMES = 256
_SHOWN_SIDES = 160, 400  # in a notebook, the longer side of a video lies between these


class VideoRecorder:
    """Records the frames of the first lane. When there are too many, it drops every other one."""

    def __init__(self, env: PyEnvironment | TFEnvironment) -> None:
        self._env: PyEnvironment = getattr(env, "pyenv", env)
        metadata = getattr(self._env, "metadata", None)
        rate = metadata.get("render_fps") if isinstance(metadata, Mapping) else None
        self.seconds_a_frame = 1 / (rate or 20)
        self._steps, self._stride = 0, 1
        self.frames = [self._draw()]

    def add(self, is_final: bool) -> None:
        """Counts a step, and draws its frame if one is due."""
        self._steps += 1
        if len(self.frames) == MOST_FRAMES:
            self.frames, self._stride = self.frames[::2], 2 * self._stride
            self.seconds_a_frame *= 2
        if is_final or self._steps % self._stride == 0:
            self.frames.append(self._draw())

    def _draw(self) -> np.ndarray:
        frame = self._env.render("rgb_array") if hasattr(self._env, "render") else None
        # A stock batch of one has no axis for its lane; a game has one frame for all its lanes.
        is_image = (
            isinstance(frame, np.ndarray) and frame.ndim == 3 and frame.shape[-1] in (1, 3, 4)
        )
        if getattr(self._env, "batched", False) and frame is not None and not is_image:
            frame = frame[0]
        if not isinstance(frame, np.ndarray) or frame.dtype != np.uint8 or frame.ndim not in (2, 3):
            raise ValueError(
                f"evaluate: expected a uint8 image from render('rgb_array'), found {show(frame)}. "
                "Make the env draw one, or leave out video=True."
            )
        return frame.copy()


class Evaluation:
    """The returns and lengths of the episodes that `evaluate` played.

    The episodes come lane by lane, in the order of play. Printed or in a notebook, it shows the
    mean, the standard deviation and the range of each figure.

    Attributes:
        returns: The sum of the rewards of each episode, nested as the env's reward is.
        lengths: The steps of each episode.
        video: With `video=True`, the frames of the first episode as one array; otherwise None.
        info: For each of `info_keys`, its value at the last step of each episode.
        wins: In a game by turns, how many of the episodes were won; otherwise None.
        draws: Likewise, how many were drawn, or cut by a time limit.
        losses: Likewise, how many were lost.

    Example:
        >>> import tfa_bridge
        >>> from tf_agents.policies.random_py_policy import RandomPyPolicy
        >>> env = tfa_bridge.load("MountainCar-v0", max_episode_steps=5)
        >>> result = tfa_bridge.evaluate(RandomPyPolicy(None, env.action_spec()), env, episodes=2)
        >>> result.returns.tolist(), result.lengths.tolist()
        ([-5.0, -5.0], [5, 5])
    """

    wins: int | None = None
    draws: int | None = None
    losses: int | None = None

    def __init__(
        self,
        returns: Nest,
        lengths: np.ndarray,
        recorder: VideoRecorder | None = None,
        info: Mapping[str, Nest] | None = None,
    ) -> None:
        self.returns = returns
        self.lengths = lengths
        self._cut = 0  # how many episodes were scored before they had ended
        self.info = dict(info or {})
        self.video = None if recorder is None else np.stack(recorder.frames)
        self._seconds_a_frame = 0.0 if recorder is None else recorder.seconds_a_frame

    def _rows(self) -> list[tuple[str, ...]]:
        """The name, mean, standard deviation, least and greatest of each figure."""
        names = nest.leaves(nest.describe_specs(self.returns, "return"))
        columns = [
            (name.path + (str(list(index)) if index else ""), values[(slice(None), *index)])
            for name, values in zip(names, nest.leaves(self.returns), strict=True)
            for index in np.ndindex(values.shape[1:])
        ]
        columns.append(("length", self.lengths))
        for key, values in self.info.items():
            if isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "biuf":
                known = values[~np.isnan(values)].astype(np.float64)
                share = f" (in {known.size} of {values.size})" * (known.size < values.size)
                columns.append((f"{key}{share}", known if known.size else values))
        return [
            (name, *(f"{x:.5g}" for x in (v.mean(), v.std(), v.min(), v.max())))
            for name, v in columns
        ]

    def _title(self) -> str:
        ends = f" ({self.wins} won, {self.draws} drawn, {self.losses} lost)"
        count = len(self.lengths)
        return f"{count} episode{'s' * (count != 1)}{ends * (self.wins is not None)}"

    def __repr__(self) -> str:
        lines = ["{}: {} ± {}, from {} to {}".format(*row) for row in self._rows()]
        return "\n  ".join([f"<evaluation of {self._title()}:", *lines]) + ">"

    def _repr_html_(self) -> str:
        def row(tag: str, cells: tuple[str, ...]) -> str:
            return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"

        head = row("th", (self._title(), "mean", "standard deviation", "least", "greatest"))
        page = f"<table>{head}{''.join(row('td', cells) for cells in self._rows())}</table>"
        if self.video is None:
            return page
        data = base64.b64encode(as_gif(self.video, self._seconds_a_frame)).decode()
        return f'{page}<img alt="The first episode" src="data:image/gif;base64,{data}">'


def as_gif(frames: np.ndarray, seconds_a_frame: float) -> bytes:
    """Gives the contents of a GIF file, at a size that suits a screen."""
    from PIL import Image  # TF-Agents depends on it

    height, width = frames.shape[1:3]
    zoom = np.clip(max(height, width), *_SHOWN_SIDES) / max(height, width)
    size = max(round(width * zoom), 1), max(round(height * zoom), 1)
    frames = frames[..., 0] if frames.shape[3:] == (1,) else frames
    first, *rest = (Image.fromarray(f).resize(size, Image.Resampling.NEAREST) for f in frames)
    file = io.BytesIO()
    # Browsers slow down frames of less than 20 ms, and a long episode is better seen sped up.
    duration = int(np.clip(1000 * seconds_a_frame, 20, 500 if len(frames) < 100 else 100))
    first.save(file, "GIF", save_all=True, append_images=rest, duration=duration, loop=0)
    return file.getvalue()
