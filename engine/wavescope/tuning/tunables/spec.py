"""How a user describes a kernel to the tuner."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from wavescope.tuning.shapes.space import Size


@dataclass(frozen=True, kw_only=True)
class KernelSpec:
    """A tile kernel for `wavescope tune my_file.py:spec`.

    - `sizes`: for each dimension, one size, a range `(lowest, highest)` or a list to choose from.
    - `grid`, `loops`: formulas for G and L over dimensions and config keys, such as "cdiv(M, BLOCK_M)".
      For a Triton kernel, leave them out: they are worked out from its launches.
    - `inputs(device, **shape)`: the kernel's arguments, as a tuple.
    - `configs`: dicts or `triton.Config`s, or the kernel itself if `@triton.autotune` decorates it.
    - `run(*inputs, **config)`: launches the kernel and returns its output. With an autotuned kernel it
      is called as `run(*inputs)`, so the existing wrapper serves, and the tuner pins each config in turn.
    - `reference(*inputs)`: the right output: a tensor, or a tuple of them. Without it, configs are checked
      against each other, which is weaker.
    - `variants`: other keys of the shape, each with the values to calibrate: `{"dtype": ["float16"]}`.
    - `elements`: a formula for the elements read and written, which helps memory-bound kernels' fits.
    - `vendor`: library calls to time as candidates, by name; each is called like `reference`.
    - `tolerance`: the error allowed, relative to the output's size. By default it follows the dtype.
    - `runs_on`: "cpu" for a threaded CPU kernel, where cores play the SMs.
    """

    sizes: Mapping[str, Size]
    grid: str | None = None
    loops: str | None = None
    inputs: Callable[..., Any]
    configs: Any
    run: Callable[..., Any]
    reference: Callable[..., Any] | None = None
    name: str | None = None
    variants: Mapping[str, list[Any]] = field(default_factory=dict)
    elements: str = "0"
    vendor: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    tolerance: float | None = None
    runs_on: Literal["gpu", "cpu"] = "gpu"
