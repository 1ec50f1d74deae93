"""A window of the timeline, in a bounded number of shapes however many cycles it covers."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from wavescope.cycles.run.queries import cell_area
from wavescope.store.session import Session
from wavescope.store.store import Store

MAX_SHAPES = 2000  # a browser is slow to draw more
MAX_LANES = 40  # about a screen
_NAMED_IN_A_BIN = 3
_COLUMNS = ["lane", "start_cycle", "end_cycle", "kind", "label", "busy", "mix"]
_IN_WINDOW = "FROM cycle_spans WHERE run_id = $1 AND end_cycle > $2 AND start_cycle < $3"
_OF_TRACKS = f"{_IN_WINDOW} AND track IN (SELECT unnest($4))"


@dataclass(frozen=True, slots=True)
class Window:
    """`search` keeps the lanes, or else the frames, whose names hold it. `page` counts from 0."""

    start_cycle: int
    end_cycle: int
    search: str = ""
    detail: bool = False
    page: int = 0
    max_shapes: int = MAX_SHAPES
    max_lanes: int = MAX_LANES

    def shared_by(self, runs: int) -> "Window":
        """For each of several timelines in one figure."""
        return replace(self, max_shapes=self.max_shapes // runs, max_lanes=self.max_lanes // runs)


@dataclass(frozen=True, slots=True)
class Timeline:
    """A shape is one activation, or where `mix` is not empty a bin of cycles.

    A bin has the kind and label of its longest frame; `busy` is the share of it in which the lane is in use.
    """

    window: Window
    lanes: pd.DataFrame
    shapes: pd.DataFrame
    pages: int


def timeline(store: Store, run_id: str, window: Window) -> Timeline:
    with store.read() as db:
        frames = _matching_frames(db, run_id, window)
        lanes = frames[["lane", "section", "lane_label"]].drop_duplicates()
        pages = max(1, -(-len(lanes) // window.max_lanes))
        first = min(window.page, pages - 1) * window.max_lanes
        lanes = lanes.iloc[first : first + window.max_lanes]
        frames = frames[frames["lane"].isin(lanes["lane"])]
        bounds = run_id, window.start_cycle, window.end_cycle
        counts = dict(db.execute(f"SELECT track, count(*) {_IN_WINDOW} GROUP BY track", *bounds))
        frames = frames.assign(spans=[counts.get(track, 0) for track in frames["track"]]).query("spans > 0")
        exact, bins = _share_out(frames.groupby("lane")["spans"].sum(), window.max_shapes)
        is_exact = frames["lane"].isin(exact)
        parts = [
            _activations(db, run_id, frames[is_exact], window),
            _binned(db, run_id, frames[~is_exact], window, bins),
        ]
    shapes = [part[_COLUMNS] for part in parts if len(part)] or [pd.DataFrame(columns=_COLUMNS)]
    return Timeline(window, lanes, pd.concat(shapes, ignore_index=True), pages)


def area_in_use(store: Store, run_id: str, resource: str, window: Window) -> pd.DataFrame:
    """For each bin of cycles, the mean amount of a resource that belongs to active cells."""
    amounts = cell_area(store, run_id, resource).groupby("track")["amount"].sum()
    with store.read() as db:
        edges, cycles = _coverage(db, run_id, amounts.index.tolist(), window, window.max_shapes // 2)
    mean = amounts.to_numpy(float) @ cycles / np.diff(edges)
    return pd.DataFrame({"start_cycle": edges[:-1], "end_cycle": edges[1:], "amount": mean})


def _matching_frames(db: Session, run_id: str, window: Window) -> pd.DataFrame:
    sql = """
        SELECT lane, section, lanes.label AS lane_label, track, kind, frames.label
        FROM cycle_frames frames JOIN cycle_lanes lanes USING (run_id, lane)
        WHERE run_id = $1 AND CASE WHEN $2 = '' THEN $3 OR NOT detail ELSE
            contains(lower(lanes.label), $2) OR contains(lower(frames.label), $2)
            OR contains(lower(section), $2) AND ($3 OR NOT detail)
            OR lower(section || '.' || lanes.label) = $2 END
        ORDER BY lane, frame
    """
    return db.query(sql, run_id, window.search.strip().lower(), window.detail)


def _share_out(spans: "pd.Series[int]", max_shapes: int) -> tuple[list[int], int]:
    """The lanes whose activations fit their share of the shapes, and the bins left for each of the others."""
    if spans.sum() <= max_shapes:
        return spans.index.tolist(), 1
    exact: list[int] = []
    for lane, count in zip(spans.sort_values().index, spans.sort_values(), strict=True):
        if count > max_shapes // (len(spans) - len(exact)):
            break
        exact.append(lane)
        max_shapes -= count
    return exact, max_shapes // (len(spans) - len(exact))


def _activations(db: Session, run_id: str, frames: pd.DataFrame, window: Window) -> pd.DataFrame:
    if frames.empty:
        return frames
    sql = f"SELECT track, start_cycle, end_cycle {_OF_TRACKS}"
    spans = db.query(sql, run_id, window.start_cycle, window.end_cycle, frames["track"].unique().tolist())
    return frames.merge(spans, on="track").assign(busy=1.0, mix="")


def _binned(db: Session, run_id: str, frames: pd.DataFrame, window: Window, bins: int) -> pd.DataFrame:
    if frames.empty:
        return frames
    tracks = sorted(frames["track"].unique().tolist())
    edges, cycles = _coverage(db, run_id, tracks, window, bins)
    rows = []
    for lane, same in frames.groupby("lane"):
        shares = cycles[np.searchsorted(tracks, same["track"])] / np.diff(edges)
        kinds, labels = same["kind"].tolist(), same["label"].tolist()
        longest = np.argsort(-shares, axis=0, kind="stable")[:_NAMED_IN_A_BIN].T.tolist()
        for place in np.flatnonzero(shares.any(axis=0)):
            share = shares[:, place]
            top = longest[place]
            mix = "\n".join(f"{share[i]:.0%} {labels[i]}" for i in top if share[i])
            rows.append((lane, *edges[place : place + 2], kinds[top[0]], labels[top[0]], share.sum(), mix))
    return pd.DataFrame(rows, columns=_COLUMNS)


def _coverage(
    db: Session, run_id: str, tracks: list[int], window: Window, bins: int
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Bin edges, and each of the sorted tracks' active cycles in each bin.

    The cycles before x are the sum of (x - start) over starts before x, less the same over ends. That needs
    only a count and a sum for each bin, however many bins a span crosses.
    """
    width = -(-(window.end_cycle - window.start_cycle) // bins)
    edges = np.append(np.arange(window.start_cycle, window.end_cycle, width), window.end_cycle)
    sql = f"""
        SELECT track, (start_cycle - $2) // $5, (end_cycle - $2) // $5, count(*),
               sum(start_cycle)::BIGINT, sum(end_cycle)::BIGINT
        FROM (
            SELECT track, greatest(start_cycle, $2) AS start_cycle, least(end_cycle, $3) AS end_cycle
            {_OF_TRACKS}
        )
        GROUP BY ALL
    """
    groups = db.query(sql, run_id, window.start_cycle, window.end_cycle, tracks, width).to_numpy(np.int64)
    track, first, last, count, starts, ends = groups.T
    row = np.searchsorted(tracks, track)
    opened, moments = np.zeros((2, len(tracks), len(edges) + 1), np.int64)
    for place, sign, total in ((first, 1, starts), (last, -1, ends)):
        np.add.at(opened, (row, place + 1), sign * count)
        np.add.at(moments, (row, place + 1), sign * total)
    before = opened[:, :-1].cumsum(axis=1) * edges - moments[:, :-1].cumsum(axis=1)
    return edges, np.diff(before, axis=1)
