"""Small traces in the format of torch.profiler. Their times are inputs to tests, not measurements."""

import json
from itertools import count

A100 = {"name": "NVIDIA A100-SXM4-80GB", "computeMajor": 8, "computeMinor": 0, "warpSize": 32, "numSms": 108}
A100 |= {"maxThreadsPerMultiprocessor": 2048, "sharedMemPerMultiprocessor": 167936}
H100 = A100 | {"name": "NVIDIA H100 80GB HBM3", "computeMajor": 9, "numSms": 132}
H100 |= {"sharedMemPerMultiprocessor": 233472}
# Its name gives a tile of 256 along m and 128 along n. With this much shared memory an SM holds one block.
TILED = "ampere_fp16_s16816gemm_fp16_128x256_ldg8_f2f_stages_64x3_tn"
ONE_AN_SM = 140_000


class Trace:
    def __init__(self, gpu=A100, **facts):
        self.facts = {"deviceProperties": [gpu | {"id": index} for index in range(2)] if gpu else [], **facts}
        self.events, self.now, self.ids = [], 1000.0, count(1)

    def span(self, cat, name, ts, dur, pid=7, tid=7, **args):
        self.events.append(
            {"ph": "X", "cat": cat, "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": dur, "args": args}
        )

    def call(self, operator, kernel, us, blocks=108, dims=None, dtype="c10::Half", device=0, **more):
        """An operator that launches one kernel, which starts when the last one has ended."""
        correlation, start = next(self.ids), self.now
        if operator:
            sizes = {"Input Dims": dims, "Input type": [dtype] * len(dims)} if dims else {}
            self.span("cpu_op", operator, start, 0.9, **sizes, **more.get("operator_args", {}))
        self.span(
            "cuda_runtime", more.get("launch", "cudaLaunchKernel"), start + 0.2, 0.4, correlation=correlation
        )
        grid = [blocks, 1, 1] if isinstance(blocks, int) else blocks
        launch = {"registers per thread": 32, "shared memory": more.get("shared", ONE_AN_SM)}
        launch = launch | {"grid": grid, "block": [128, 1, 1]} if grid else {}
        ids = {"device": device, "correlation": correlation, "External id": correlation}
        self.span(more.get("cat", "kernel"), kernel, start + 1, us, device, 7, **ids, **launch)
        self.now += max(us, 1)
        return self

    def mm(self, m, n, k, us, kernel=TILED, **more):
        more.setdefault("blocks", [-(-n // 128), -(-m // 256), 1])
        return self.call("aten::mm", kernel, us, dims=[[m, k], [k, n]], **more)

    def step(self, since):
        self.span("user_annotation", f"ProfilerStep#{next(self.ids)}", since, self.now - since)
        return self

    def text(self, **options):
        return json.dumps(self.facts | {"traceEvents": self.events}, **options)

    def write(self, path):
        path.write_text(self.text())
        return path
