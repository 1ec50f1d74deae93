"""The title of each view of a tuning run, and the sentence on which it opens. No Streamlit."""

from statistics import geometric_mean

import pandas as pd

from wavescope.tuning.run import face
from wavescope.tuning.run.face import duration
from wavescope.verdicts import judge_speed_up

TITLES = {"Maps": "Best config", "Configs": "Configs side by side", "Tables": "Lookup tables"}
TITLES |= {"Gain": "Gain on your shapes", "Baselines": "Server files"}

Answer = tuple[str, str]
"""The sentence, and its reasons."""


def device_name(setup: face.Setup) -> str:
    return setup.device.partition(" (")[0]


def config_terms(config: face.Config) -> list[str]:
    """The glossary's words for what a label holds."""
    terms = {"num_warps": "warp", "num_stages": "stage"}
    terms |= {name: name for name in ("group_m", "split_k", "copy_x", "prefetch", "vendor")}
    return ["config", *(term for name, term in terms.items() if name in config)]


def best_config(pick: face.Pick, sizes: str, setup: face.Setup) -> Answer:
    label, parts = face.config_label(pick.config), face.spelled_out(pick.config)
    name = label if pick.waves else f"the vendor library, {label.removeprefix('vendor ')}"
    time = f"{'a guess of' if pick.outside else 'a predicted'} {duration(pick.predicted_us)}"
    outside = [f"Outside what was measured: {reason}" for reason in pick.outside]
    sentence = f"At {sizes}, the best config on {device_name(setup)} is {name}, at {time}."
    return sentence, " ".join([*outside, *[f"That is {parts}."] * bool(parts), pick.why])


def surface(plane: face.Plane, config: str | None) -> Answer:
    low, high = plane.latency_us.min(), plane.latency_us.max()
    whose = f"The latency of {config}" if config else "The best config's latency"
    sizes = f"{plane.x.dim}={plane.xs[-1]:,.0f} and {plane.y.dim}={plane.ys[-1]:,.0f}"
    return f"{whose} runs from {duration(low)} to {duration(high)}, on sizes up to {sizes}.", ""


def next_step(line: pd.DataFrame, dim: str, size: int) -> Answer:
    """Where the first tiled config of `Landscape.line` next needs another wave."""
    tiled = line.dropna(subset="waves")
    rows = tiled if len(tiled) else line
    rows = rows[rows["config"] == rows["config"].iloc[0]].reset_index(drop=True)
    label, edges = rows["label"][0], rows.index[rows["waves"].diff(-1) < 0]
    if edges.empty:
        ends = [
            f"{duration(row['predicted_us'])} at {dim}={row['size']:,.0f}"
            for _, row in rows.iloc[[0, -1]].iterrows()
        ]
        return f"{label} goes from {ends[0]} to {ends[1]}.", ""
    edge = next((each for each in edges if rows["size"][each] >= size), edges[-1])
    full, past = rows.iloc[edge], rows.iloc[edge + 1]
    change = f"{past['predicted_us'] / full['predicted_us'] - 1:+.0%}"
    waves = f"{full['waves']:,.0f} wave{'s' * int(full['waves'] > 1)}"
    return (
        f"{label} fits {dim}={full['size']:,.0f} in {waves}, at "
        f"{duration(full['predicted_us'])}. At {dim}={past['size']:,.0f} it needs {past['waves']:,.0f}, and "
        f"takes {duration(past['predicted_us'])} ({change}).",
        "",
    )


def accuracy(summary: face.Summary) -> Answer:
    timed = f"The model rests on {summary.configs:,} configs and {summary.shapes:,} shapes."
    if not (held := summary.held_out):
        return "There are too few timed sizes to test the model on shapes that it never saw.", timed
    return (
        f"On shapes it never saw, our pick reaches {held['score']:.1%} of the best config's speed. The best "
        f"single config for all shapes reaches {held['best_single_config']:.1%}.",
        f"That is a mean over {held['shapes']:,} shapes; on the worst, our pick reaches {held['worst']:.0%}. "
        f"Half of all predictions are within {summary.error:.1%} of the timed latency. {timed}",
    )


def fastest_timed(trials: pd.DataFrame, shape: str) -> Answer:
    """`trials` are one shape's, quickest first."""
    ran = trials[trials["status"] == "ok"].to_dict("records")
    lost = (
        f"Configs that failed or were wrong: {len(trials) - len(ran):,}. The table gives each one's reason."
    )
    lost *= len(ran) < len(trials)
    if not ran:
        return "No config ran correctly on this shape.", lost
    best = ran[0]
    sentence = (
        f"At {shape}, the fastest of {len(ran):,} timed is {best['config']}: {duration(best['latency_us'])}."
    )
    if len(ran) == 1:
        return sentence, lost
    ratio, spread = (
        ran[1]["latency_us"] / best["latency_us"],
        pd.Series([r["spread"] for r in ran[:2]], dtype=float),
    )
    tied = judge_speed_up(ratio, spread.fillna(0).max()) == "within noise"
    second = "is too close to call" if tied else f"takes {ratio - 1:.0%} longer"
    return sentence, f"The next, {ran[1]['config']}, {second}. {lost}".strip()


def against_files(scores: pd.DataFrame | None, files: pd.DataFrame, error: float) -> Answer:
    if scores is None:
        how = "To score them, import them with a Triton grouped GEMM's timings, or compare the two runs."
        return f"These files give {len(files):,} configs, and no timings to judge them by.", how
    speed_up = geometric_mean(scores["speed_up"])
    if untimed := next(filter(None, scores["not_timed"]), ""):
        return (
            f"No verdict. The files are for {untimed}, which was not timed.",
            "They are scored on other weights.",
        )
    verdict = judge_speed_up(speed_up, error)
    if verdict == "within noise":
        return "Our picks and the files' configs are too close to call.", ""
    return f"Our picks are predicted to run {speed_up:.2f}× as fast as the files' configs.", ""


def gain(measured: face.MeasuredGain) -> Answer:
    ours, theirs = duration(measured.pick_us), duration(measured.current_us)
    if judge_speed_up(measured.speed_up, measured.noise) == "better":
        sentence = (
            f"On your shapes our picks ran {measured.speed_up:.2f}× as fast as {measured.current}: {ours} in "
            f"place of {theirs}."
        )
    else:
        sentence = (
            f"Keep {measured.current}: our picks gain nothing beyond noise, at {ours} against {theirs}."
        )
    covered = f"These {len(measured.shapes):,} shapes take {measured.share_of_time:.0%} of your list's time."
    return sentence, f"Both were timed afresh after the fit. {covered}"
