"""With no reference, the right output of a shape is taken to be the one that several configs agree on."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from wavescope.tuning.errors import TuningError
from wavescope.tuning.live.checking import Expected, call_poisoned, copy_inputs, tensors_of
from wavescope.tuning.shapes.mapping import Config, Shape, key
from wavescope.tuning.tunables.tunable import Tunable

NOTE = (
    "With no reference, configs were checked only against each other. This is a weaker check: "
    "a fault that they share goes unseen."
)
MIN_VOTERS, MAX_VOTERS = 3, 6


def output_of(kernel: Tunable, config: Config, inputs: Sequence[Any]) -> Any:
    """What is checked. A kernel with no reference may return nothing, and leave its result in its inputs."""
    copies = copy_inputs(inputs)
    output = call_poisoned(kernel.bind(config, copies))
    return output if kernel.reference or tensors_of(output) else copies


def consensus(
    kernel: Tunable, shape: Shape, inputs: Sequence[Any], barred: Collection[str], survive: Callable[..., Any]
) -> Expected | None:
    """None if no config runs here. `survive` is given each config's error, and raises if that was fatal."""
    votes: list[tuple[Config, Any]] = []
    for config in _voters(kernel):
        if key(config) in barred:
            continue
        try:
            votes.append((config, output_of(kernel, config, inputs)))
        except Exception as error:
            survive(error)
            continue
        if len(votes) >= MIN_VOTERS and (agreed := _agreed(kernel, votes)):
            return agreed
        if len(votes) == MAX_VOTERS:
            break
    if len(votes) < 2:
        return Expected(votes[0][1], kernel.tolerance) if votes else None
    if agreed := _agreed(kernel, votes):
        return agreed
    (first, ours), (second, theirs) = votes[:2]
    raise TuningError(
        f"No two configs agree on {key(shape)}. Against {key(first)}, {key(second)}: "
        f"{Expected(ours, kernel.tolerance).mismatch(theirs)}. Give the spec a `reference`, or a `tolerance` "
        "if that is only rounding. Let `run` return only outputs that do not depend on the config."
    )


def _voters(kernel: Tunable) -> list[Config]:
    """Unlike tiles first, from both ends of the list: configs of one tile are likely to share a fault."""
    count = len(kernel.configs)
    spread = sorted(range(count), key=lambda index: min(index, count - 1 - index))
    macros = [key(kernel.mapping.macro(kernel.configs[index])) for index in spread]
    turns = sorted(range(count), key=lambda place: macros[:place].count(macros[place]))
    return [kernel.configs[spread[place]] for place in turns]


def _agreed(kernel: Tunable, votes: Sequence[tuple[Config, Any]]) -> Expected | None:
    """An output that another equals. What a config never wrote is NaN, so the fewest NaNs win outright."""
    nans = [sum(int(tensor.isnan().sum()) for tensor in tensors_of(output)) for _, output in votes]
    whole = [output for (_, output), count in zip(votes, nans, strict=True) if count == min(nans)]
    for index, output in enumerate(whole):
        expected = Expected(output, kernel.tolerance)
        if len(whole) == 1 or any(not expected.mismatch(other) for other in whole[index + 1 :]):
            return expected
    return None
