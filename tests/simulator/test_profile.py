"""The profile's counters, against counts worked out by hand."""

import numpy as np
import pytest

import hfusion_py as hf
from hfusion_py.simulator.timing import TIMINGS

A2 = TIMINGS["ascend910b"]
SETUP = """
auto x = b.New(2048), y = b.New(2048), z = b.New(2048);
auto h = b.New<half>(2048);
auto bits = b.Tmp(256);
auto a = b.Global(b.inputs[0]), out = b.Global(b.output);
uint32_t shape[] = {10, 128}, column[] = {10, 1}, row[] = {1, 128};
"""
COUNTS = {
    # 64 floats or 128 halves are one repeat, and a part of one counts whole.
    "Add(z, x, y, 64);": {"vector_calls": 1, "repeats": 1},
    "Add(z, x, y, 65); Abs(h, h, 129);": {"vector_calls": 2, "repeats": 4},
    "Cast(h, x, RoundMode::CAST_RINT, 256);": {"vector_calls": 1, "repeats": 4},
    "Muls(z, x, 2.0f, 3, 20, {1, 1, 1, 1});": {"vector_calls": 1, "repeats": 20},
    "Compare(bits, x, y, CMPMODE::LT, 128);": {"vector_calls": 1, "repeats": 2},
    "DataCopy(z, x, 200);": {"vector_calls": 1, "repeats": 4},
    "Brcb(z, x, 3, {1, 8});": {"vector_calls": 1, "repeats": 3},
    "WholeReduceSum(z, x, 64, 5, 1, 1, 8);": {"vector_calls": 1, "repeats": 5},
    # Mins, Maxs, Muls, Exp, Adds, Adds, Div; half is cast to float and back.
    "Tanh(z, x, b.Tmp(), 128);": {"vector_calls": 7, "repeats": 14},
    "Tanh(h, h[1024], b.Tmp(), 128);": {"vector_calls": 9, "repeats": 18},
    "Tanh(z, x, b.Tmp(256), 128);": {"vector_calls": 14, "repeats": 14},
    # 32 repeats leave 32 pairs of value and index, which are one repeat.
    "ReduceMax(z, x, y, 2048, true);": {"vector_calls": 2, "repeats": 33},
    # Brcb of 10 values, and a Copy of 10 rows of 2 repeats.
    "Broadcast<float, 2, 1>(z, x, shape, column);": {"vector_calls": 2, "repeats": 2 + 20},
    # A block of zeros, and for each 8 rows an Or of 16 repeats.
    "Broadcast<float, 2, 0>(z, x, shape, row);": {"vector_calls": 3, "repeats": 1 + 32},
    "DataCopy(x, a, 100);": {"bytes_read": 384, "bursts": 1},
    "DataCopyPad(x, a, DataCopyExtParams{7, 12, 4, 0, 0}, {});": {"bytes_read": 84, "bursts": 7},
    "b.Out(b.In());": {"bytes_read": 4000, "bytes_written": 4000, "bursts": 2},
    "x.SetValue(0, a.GetValue(1)); x.SetValue(1, x.GetValue(0));": {
        "bytes_read": 4,
        "scalar_accesses": 4,
    },
}
NOTHING = dict.fromkeys(
    ["bytes_read", "bytes_written", "bursts", "vector_calls", "repeats", "scalar_accesses"], 0
)
IDLE_CORES = """auto t = b.In(); PipeBarrier<PIPE_ALL>();
if (GetBlockIdx() < 3) DataCopy(out[8 * GetBlockIdx()], t, 8);"""
APART = "DataCopy(x, a, 1000); Exp(z, y, 2048);"
IN_TURN = "DataCopy(x, a, 1000); PipeBarrier<PIPE_ALL>(); Exp(z, y, 2048);"


@pytest.fixture(scope="module")
def profile(make_bench):
    bench = make_bench([SETUP + b for b in (*COUNTS, IDLE_CORES, APART, IN_TURN)], "ascend910b")
    data = np.ones(1000, np.float32)
    return lambda body, cores=1: bench.profile(SETUP + body, [data] * 3, data.copy(), cores)


@pytest.mark.parametrize("body", COUNTS)
def test_counts(profile, body):
    assert profile(body).counts._asdict() == NOTHING | COUNTS[body]


def test_only_cores_that_store_are_busy(profile):
    found = profile(IDLE_CORES, cores=5).to_dict()
    assert (found["launches"], found["cores"], found["bytes_read"]) == (1, 3, 5 * 4000)


def test_pipes_overlap_unless_one_waits(profile):
    launch = A2.launch_us + A2.launch_us_per_core
    load = 4000 / 64 / A2.cycles_per_us + A2.load_latency_us
    exp = (2048 / 32 + A2.vector_call_cycles) / A2.cycles_per_us
    assert profile(APART).time_us == pytest.approx(launch + load, abs=1e-5)
    assert profile(IN_TURN).time_us == pytest.approx(launch + load + exp, abs=1e-5)


def test_a_program_is_counted_by_source_line():
    def scaled(x, y):
        total = x + y
        return np.exp(total)

    x = np.ones(64, np.float32)
    found = hf.profile(hf.jit(scaled).trace(x, x), x, x).to_dict()
    assert (found["bytes_read"], found["bytes_written"], found["bursts"]) == (512, 256, 3)
    first = scaled.__code__.co_firstlineno
    assert {line["place"]: line["repeats"] for line in found["lines"] if line["repeats"]} == {
        f"test_profile.py:{first + 1}": 1,
        f"test_profile.py:{first + 2}": 1,
    }
