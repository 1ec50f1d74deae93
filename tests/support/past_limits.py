"""Input past each stated limit. Run as a script, this tries them all under caps on memory, disk and time."""

import gzip
import io
import json
import resource
import shutil
import signal
import struct
import sys
import zipfile
from contextlib import chdir
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from support.calyx import IMPORTS
from support.timings import gemm_model
from support.traces import DATA, workers_folder
from wavescope import pick, profile_trace, read_timings
from wavescope.calyx.run.requests import profile_request
from wavescope.cycles import errors
from wavescope.errors import LimitError
from wavescope.store.bundles import import_bundle
from wavescope.store.store import Store
from wavescope.tuning.analysis.reading import read_calls
from wavescope.tuning.importers.options import ImportOptions
from wavescope.tuning.run.live_requests import tune_request
from wavescope.variants.run.requests import search_request

MEMORY_BYTES = 1 << 30
FILE_BYTES = 300 << 20
CPU_SECONDS = 10  # for each input

CLOCK = b"$var wire 1 ! clk $end\n$var wire 1 a v $end\n"
TIMINGS = b"m,n,k,block_m,latency_us\n8,8,8,16,1\n"
CASES = {}


def refused(message):
    """Register a function that makes an input in the current folder, and returns the call that reads it."""

    def register(make):
        CASES[make.__name__] = (make, message)
        return make

    return register


def file(name, content, size_bytes=0):
    """Past `content`, the file is a hole, which takes no disk."""
    with Path(name).open("wb") as written:
        written.write(content)
        written.truncate(max(size_bytes, len(content)))
    return Path(name)


def zipped(name, members):
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
        for member, content in members.items():
            archive.writestr(member, content)
    return Path(name)


def parquet(**columns):
    pq.write_table(pa.table(columns), content := io.BytesIO(), store_schema=False)
    return content.getvalue()


def one_text_repeated():
    """100 GB in a few kilobytes."""
    return pa.DictionaryArray.from_arrays(np.zeros(100_000, np.int32), ["x" * 10**6])


def zeros_gzipped(gib):
    return gzip.compress(bytes(1 << 24)) * (64 * gib)


def trace(content, size_bytes=0):
    return partial(profile_trace, file("t.vcd", content, size_bytes))


def timings(name, content, size_bytes=0, **options):
    return partial(read_timings, [file(name, content, size_bytes)], ImportOptions(**options))


def bundle(**tables):
    members = {f"tables/{name}.parquet": content for name, content in tables.items()}
    path = zipped("b.wavescope", {"wavescope-bundle.json": '{"format_version": 1}', **members})
    return partial(import_bundle, Store("b.duckdb"), path)


def calyx(control, size_bytes=0, **options):
    text = f"{IMPORTS} component main() -> () {{ cells {{}} wires {{}} control {{ {control} }} }}"
    return partial(profile_request, file("p.futil", text.encode(), size_bytes), None, **options)


@refused("unpacks to more than the limit of 16 GiB")
def zip_size():
    with zipfile.ZipFile("t.zip", "w") as archive:
        archive.writestr("t.vcd", CLOCK)
        archive.getinfo("t.vcd").file_size = 17 << 30
    return partial(profile_trace, "t.zip")


@refused("20,001 members")
def zip_members():
    return partial(profile_trace, zipped("t.zip", {f"{n}/": "" for n in range(20_001)}))


@refused("limit of 20,000 members")
def zip_directory():
    whole = zipped("t.zip", {"a": ""}).read_bytes()
    start, end = whole.index(b"PK\1\2"), whole.index(b"PK\5\6")
    entries = whole[start:end] * 3_000_000
    ending = whole[end : end + 12] + struct.pack("<IIH", len(entries), start, 0)
    return partial(profile_trace, file("t.zip", whole[:start] + entries + ending))


@refused("unpacks to more than the limit of 16 GiB")
def gzip_size():
    return partial(profile_trace, file("t.vcd.gz", zeros_gzipped(40)))


@refused("unpacks to more than the limit of 1 GiB")
def gzips_in_a_zip():
    return partial(read_timings, [zipped("t.zip", dict.fromkeys(["a.csv.gz", "b.csv.gz"], zeros_gzipped(3)))])


@refused("limit of 1 GiB")
def table_size():
    return timings("t.csv", TIMINGS, 2 << 30)


@refused("limit of 200,000,000 cells")
def table_cells():
    return timings("t.csv", b"m,n,k,block_m,latency_us" + b"," * 10_000 + b"\n" * 10**6)


@refused("limit of 16,384 columns")
def table_columns():
    return timings("t.csv", b"m,n,k,block_m,latency_us" + b"".join(b",c%d" % n for n in range(20_000)))


@refused("unpacks to more than the limit of 4 GiB")
def parquet_size():
    return timings("t.parquet", parquet(m=one_text_repeated()))


@refused("unpacks to more than the limit of 4 GiB")
def parquet_lists():
    return timings("t.parquet", parquet(m=pa.ListArray.from_arrays([0, 100_000], one_text_repeated())))


@refused("unpacks to more than the limit of 4 GiB")
def bundle_size():
    return bundle(runs=parquet(name=one_text_repeated()[:10_000]))


@refused("run_files has 30,000 rows; the limit is 20,000")
def bundle_rows():
    return bundle(run_files=parquet(size_bytes=np.zeros(30_000)))


@refused("nested more deeply")
def json_nesting():
    return timings("t.json", b'{"cache":' * 10**6)


@refused("may have 400 characters")
def formula_nesting():
    return timings("t.csv", TIMINGS, grid="(" * 10**5 + "m" + ")" * 10**5)


@refused("100 nested scopes")
def scope_nesting():
    return trace(b"$scope module a $end\n" * 10**6 + CLOCK)


@refused("20,000 characters")
def scope_path():
    return trace(b"$scope module %b $end\n" % (b"a" * 10**6) + CLOCK * 10**5)


@refused("2,000,000 signals")
def signals():
    return trace(CLOCK * 1_000_001 + b"$enddefinitions $end\n")


@refused("1,048,576 bits")
def signal_width():
    return trace(b"$var wire 4000000000 ! v $end\n")


@refused("bytes of declarations")
def declarations():
    return trace(b"$comment $end\n" * 5_000_000, 100 << 30)


@refused("bytes under one time stamp")
def one_time_stamp():
    return trace(CLOCK + b"$enddefinitions $end\n#0\n1!\n", 100 << 30)


@refused("limit of 100,000 cycles")
def cycles():
    """At a five-hundredth of the limit, since 50 million cycles fill a gigabyte. None may be profiled."""
    body = b"".join(b"#%d\n%d!\n" % (time, time % 2) for time in range(400_000))
    read = trace(CLOCK + b"$enddefinitions $end\n" + body)
    return patch.object(errors, "MAX_CYCLES", 100_000)(partial(read, progress=lambda *_: sys.exit("read")))


@refused("400,000,000 time stamps")
def fst_time_stamps():
    fst = bytearray((DATA / "collatz-icarus.fst").read_bytes())
    end = 331 + int.from_bytes(fst[331:339])  # of the first block of changes
    fst[end - 8 : end] = (10**10).to_bytes(8)
    return partial(profile_trace, file("t.fst", b"\xfe" + bytes(16) + gzip.compress(fst)))


@refused("limit of 64 MiB")
def sidecar_size():
    workers_folder(Path())
    file("fsm.json", b"[", 100 << 30)
    return partial(profile_trace, ".")


@refused("nests deeper than 120")
def calyx_nesting():
    return calyx("seq {" * 10_000 + "}" * 10_000)


@refused("larger than 8 Mi?B")
def calyx_size():
    return calyx("", 100 << 30)


@refused("between 1 and 100,000,000")
def calyx_cycles():
    return calyx("", max_cycles=10**12)


@refused("the limit on a size")
def imported_size():
    return timings("t.csv", TIMINGS.replace(b"8,8,8", b"8,8,1e15"))


@refused("200,000 distinct shapes")
def imported_shapes():
    table = pd.DataFrame({"m": range(1, 200_002), "n": 8, "k": 8, "block_m": 16, "latency_us": 1})
    return timings("t.csv", table.to_csv(index=False).encode())


@refused("the limit on a size")
def tuned_size():
    return partial(tune_request, "gemm", "cpu", settings={"m": f"1:{10**15}"})


@refused("the limit on a size")
def picked_size():
    return partial(pick, gemm_model(), {"m": 10**15, "n": 8, "k": 8})


@refused("20,001 shapes")
def workload_shapes():
    return partial(read_calls, "m,n,k\n" + "8,8,8\n" * 20_001, "w.csv", gemm_model())


@refused("multiply to more than")
def searched_size():
    return partial(search_request, "encoder", ["100000x100000"])


@refused("up to 16 shapes")
def searched_shapes():
    return partial(search_request, "encoder", [f"1x{n}" for n in range(1, 10**5)])


def outcome(read):
    """The refusal's message, or else what happened. At the cap on time, the system ends this process."""
    caps = {resource.RLIMIT_DATA: MEMORY_BYTES, resource.RLIMIT_FSIZE: FILE_BYTES}
    usual = {kind: resource.getrlimit(kind) for kind in caps}
    for kind, cap in caps.items():
        resource.setrlimit(kind, (cap, usual[kind][1]))
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    try:
        read()
        return None, "accepted"
    except LimitError as error:
        return str(error), None
    except Exception as error:
        return None, repr(error)[:300]
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        for kind, limits in usual.items():
            resource.setrlimit(kind, limits)


if __name__ == "__main__":
    for name, (make, _) in CASES.items():
        Path(name).mkdir()
        with chdir(name):
            print(json.dumps([name, *outcome(make())]), flush=True)
        shutil.rmtree(name)
