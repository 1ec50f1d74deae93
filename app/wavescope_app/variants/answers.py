"""The sentence on which each view of a search opens. No Streamlit."""

import pandas as pd

from wavescope.variants.run.face import Results, Summary, precision_words

_CLIMBING_SHARE, _CLIMBING_GAIN = 0.25, 1.05  # a front that gains 5% in the last quarter has not settled


def speed(search: Results, summary: Summary | None) -> tuple[str, str]:
    """The result and its details. Tokens come first only where the timings bear out a gain."""
    claims = search.claims()
    sentences = [claim.sentence for claim in claims]
    if summary and summary.generation:
        prompt, systems = list(summary.generation.items())[-1]
        ours, eager = systems["wavescope"], systems["eager"]
        batch, _, length = prompt.partition("x")
        tokens = [
            f"The model writes {ours['tokens_per_s']:,.0f} tokens a second, against "
            f"{eager['tokens_per_s']:,.0f} in eager PyTorch.",
            f"The first token takes {ours['first_token_ms']:,.0f} ms, against "
            f"{eager['first_token_ms']:,.0f}, for a batch of {batch} and "
            f"{length} {summary.shape_pattern.removeprefix('batch x ')}.",
        ]
        sentences = (
            tokens if claims[0].verdict == "better" and not claims[0].unclear_at else sentences + tokens
        )
    if summary and (accuracy := summary.accuracy):
        sentences += [f"The chosen plan's error is {accuracy['error']:.2g}.", accuracy["caveat"] or ""]
    return sentences[0], " ".join(sentences[1:]).strip()


def precisions(shares: pd.DataFrame) -> str:
    """The commonest precision at each shape."""
    first = shares.groupby("sample").head(1)
    groups = first.groupby("precision", sort=False)
    return " ".join(
        f"At {', '.join(rows['shape']) if len(groups) > 1 else 'every shape'}, the commonest precision is "
        f"{precision_words(str(precision))}."
        for precision, rows in groups
    )


def block(search: Results, subgraph: int, variants: pd.DataFrame) -> str:
    valid = variants[variants["rejected"].isna()]
    best, name = valid.nlargest(1, "speedup").iloc[0], search.name(subgraph)
    if best["number"] == 0:
        return f"No variant of “{name}” is faster on average than the original, of {len(variants)} tried."
    return (
        f"Of {len(variants)} variants of “{name}”, the fastest on average is {best['variant']}: "
        f"its kernels run {best['speedup']:.2f}× as fast as the original's."
    )


def winners(search: Results) -> str:
    counts = search.finalists().query("chosen").groupby("subgraph")["variant"].nunique()
    if switching := int((counts > 1).sum()):
        verb = "switches" if switching == 1 else "switch"
        return f"{switching} of the model's {len(counts)} subgraphs {verb} variant with the shape."
    return "Each of the model's subgraphs runs one variant at every shape that was timed."


def tree(search: Results, subgraph: int, variants: pd.DataFrame) -> str:
    rejected = int(variants["rejected"].notna().sum())
    return (
        f"The search tried {len(variants)} variants of “{search.name(subgraph)}”, rejected "
        f"{rejected or 'none'} as wrong or broken, and kept {int(variants['kept'].sum()) or 'none yet'}."
    )


def progress(search: Results, running: bool) -> str:
    if running:
        return f"The search has tried {len(search.nodes)} variants so far."
    climbing = [
        f"“{search.name(int(str(subgraph)))}”"
        for subgraph, rows in search.nodes.groupby("subgraph")
        if subgraph in set(search.subgraphs["subgraph"]) and _climbs(rows)
    ]
    if climbing:
        return f"A longer time budget may help: the search was still finding gains for {', '.join(climbing)}."
    return "The search found little in its last quarter, so a longer time budget is unlikely to help."


def _climbs(rows: pd.DataFrame) -> bool:
    earlier = rows[rows["elapsed_s"] <= (1 - _CLIMBING_SHARE) * rows["elapsed_s"].max()]
    return earlier.empty or bool(rows["hypervolume"].max() > _CLIMBING_GAIN * earlier["hypervolume"].max())
