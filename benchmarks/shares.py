"""Where a step's time goes, by TensorFlow's own profiler."""

import re
import tempfile
from collections import Counter
from pathlib import Path

import tensorflow as tf
from tensorflow.tsl.profiler.protobuf import xplane_pb2

from benchmarks.timing import Work

_CALLS, _LEAST_PERCENT = 2, 2
_OF_TENSORFLOW = re.compile(r"[^:]+:(?:_Mkl(?:Native)?)?(\w+)")
_XLAS_PRODUCT = re.compile(r"(MatMul|Einsum|dot|ynn_fusion)[_.\d]*")  # the last is a library's, and may be a sum
_XLAS_LOOP = re.compile(r"([a-z_-]*fusion|concat|copy|reduce[a-z-]*|transpose)[_.\d]*")
_WAITING = re.compile("PartitionedCall|While|Iterator|Xla|__inference")  # for others, which are counted


def _kind(event: str) -> str | None:
    if _XLAS_PRODUCT.fullmatch(event):
        return "XLA's products"
    if _XLAS_LOOP.fullmatch(event):
        return "XLA's other loops"
    operation = _OF_TENSORFLOW.fullmatch(event)
    return operation[1] if operation and not _WAITING.search(operation[1]) else None


def shares(work: Work) -> dict[str, float]:
    """Returns the percentage of the kernels' time that each kind of operation takes, from the largest down."""
    space, picoseconds = xplane_pb2.XSpace(), Counter[str]()
    with tempfile.TemporaryDirectory() as folder:
        with tf.profiler.experimental.Profile(folder):
            for _ in range(_CALLS):
                work()
        space.ParseFromString(next(Path(folder).rglob("*.xplane.pb")).read_bytes())
    for plane in space.planes:
        for event in (event for line in plane.lines for event in line.events):
            if kind := _kind(plane.event_metadata[event.metadata_id].name):
                picoseconds[kind] += event.duration_ps
    percent = {kind: 100 * time / picoseconds.total() for kind, time in picoseconds.most_common()}
    return {kind: round(share, 1) for kind, share in percent.items() if share >= _LEAST_PERCENT}
