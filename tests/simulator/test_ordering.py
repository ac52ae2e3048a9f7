"""Calls that look like barriers and are not, and the scalar unit's data cache."""

from contextlib import nullcontext

import numpy as np
import pytest

import hfusion_py as hf
from hfusion_py.errors import HFusionError

A2, A950, A310P = CHIPS = "ascend910b", "ascend950", "ascend310p"
SETUP = "auto in = b.Global(b.inputs[0]), out = b.Global(b.output); auto me = GetBlockIdx();"
BARRIER = "PipeBarrier<PIPE_ALL>();"
FLUSH = "DataCacheCleanAndInvalid<float, CacheLine::ENTIRE_DATA_CACHE>(out);"
ONES = "auto x = b.Filled(1.0f, 8), y = b.New(8);"


def store(owner="b.pipe"):
    return (
        f"{{ TQue<VECOUT, 1> q; {owner}.InitBuffer(q, 1, 256); auto t = q.AllocTensor<float>();"
        "Duplicate(t, 1.0f, 64); q.EnQue(t); t = q.DeQue<float>(); DataCopy(out, t, 64);"
        "q.FreeTensor(t); }"
    )


def load(owner="b.pipe"):
    return (
        f"{{ TQue<VECIN, 1> q; {owner}.InitBuffer(q, 1, 256); auto t = q.AllocTensor<float>();"
        "DataCopy(t, in, 64); q.EnQue(t); t = q.DeQue<float>(); q.FreeTensor(t); }"
    )


def flag(event, number="b.pipe.FetchEventID(HardEvent::{})"):
    kind = f"<HardEvent::{event}>({number.format(event)});"
    return f"SetFlag{kind} WaitFlag{kind}"


RESET, NO_BARRIER = "b.pipe.Reset();", "Reset is no barrier"
FILL = "Duplicate(b.New(64), 2.0f, 64);"
BRCB = "auto x = b.Filled<half>(1, 16); auto y = b.New<half>({}); {} Brcb(y, x, 1, {{1, 8}});"
STALE, DIRTY = "data cache may hold", "is still in the cache"
REWRITE = ONES + "out.GetValue({}); DataCopy(out, x, 8);" + BARRIER

# body: what stops it on A2, the 950 and the 310P
ON_ONE_CORE = {
    store() + RESET + load(): (NO_BARRIER, None, NO_BARRIER),
    store() + RESET + FILL: (None, NO_BARRIER, None),
    store() + BARRIER + RESET + load() + BARRIER + RESET + FILL: (None,) * 3,
    store() + "b.pipe.Destroy(); b.pipe.Init();" + load(): (None,) * 3,
    # A freed buffer holds an event id until it is allocated again.
    load() + flag("V_MTE2", "0"): ("a queue is using", None, "a queue is using"),
    load() + flag("V_MTE2"): (None,) * 3,
    "TQueBind<VECIN, TPosition::VECCALC, 1> q; b.pipe.InitBuffer(q, 1, 32);"
    "auto t = q.AllocTensor<float>(); DataCopy(t, in, 8); q.EnQue(t); t = q.DeQue<float>();"
    "Abs(t, t, 8); q.FreeTensor(t);": ("MTE2_V", None, "MTE2_V"),
    BRCB.format(128, ""): (None, None, "has 0 to spare"),
    BRCB.format(256, ""): (None,) * 3,
    BRCB.format(256, "DataCopy(y[128], b.Global<half>(b.inputs[0]), 16);"): (None, None, "MTE2_V"),
    # The cache holds lines of 16 floats.
    REWRITE.format(0) + "out.GetValue(0);": (STALE,) * 3,
    REWRITE.format(15) + "out.GetValue(0);": (STALE,) * 3,
    REWRITE.format(16) + "out.GetValue(0);": (None,) * 3,
    REWRITE.format(0) + "out.GetValue(8);": (None,) * 3,
    REWRITE.format(0) + FLUSH + "out.GetValue(0);": (None,) * 3,
    REWRITE.format(0) + "out.SetValue(8, 1);" + FLUSH: (STALE,) * 3,
    ONES + "DataCopy(out, x, 8); out.GetValue(8);" + BARRIER + "out.GetValue(0);": (STALE,) * 3,
    "out.SetValue(0, 1); out.GetValue(0);" + FLUSH: (None,) * 3,
    ONES + "out.SetValue(0, 1);" + BARRIER + "DataCopy(y, out, 8);" + FLUSH: (DIRTY,) * 3,
    ONES + "out.SetValue(8, 1);" + BARRIER + "DataCopy(out, x, 8);" + FLUSH: (DIRTY,) * 3,
    ONES + "out.SetValue(0, 1);" + FLUSH + "DataCopy(y, out, 8);": (None,) * 3,
    "out.SetValue(0, 1);": ("stays in the cache", "stays in the cache", None),
}

FIRST_STORES = ONES + "if (me == 0) DataCopy(out, x, 8);"
SECOND_LOADS = "if (me == 1) DataCopy(y, out, 8);"
SIGNAL = "if (me == 0) WriteGmByPassDCache(out.GetPhyAddr(32), 1.0f);"
SIGNAL += "else while (!ReadGmByPassDCache(out.GetPhyAddr(32)));"
RACE = "races with core 0"


def meeting(sets, waits):
    flags = f"CrossCoreSetFlag<0, PIPE_{sets}>(2); CrossCoreWaitFlag<0, PIPE_{waits}>(2);"
    return FIRST_STORES + flags + SECOND_LOADS


# body: what stops it on A2 and the 950
ON_TWO_CORES = {
    meeting("MTE3", "MTE2"): (None, None),
    meeting("V", "MTE2"): (RACE, RACE),
    meeting("MTE3", "V"): (None, RACE),
    # A cache line is written back whole, whichever core runs first here.
    FIRST_STORES + "if (me) out.SetValue(8, 1);" + FLUSH: (STALE, STALE),
    ONES + "if (me) DataCopy(out, x, 8); else out.SetValue(8, 1);" + FLUSH: (RACE, RACE),
    "if (!me) out.SetValue(0, 1);" + FLUSH + "SyncAll(); if (me) out.SetValue(1, 1);" + FLUSH: (
        None,
        None,
    ),
    FIRST_STORES + SIGNAL + SECOND_LOADS: (RACE, RACE),
    FIRST_STORES + flag("MTE3_S") + SIGNAL + SECOND_LOADS: (None, None),
    FIRST_STORES + "if (me) out.GetValue(8); SyncAll(); out.GetValue(0);": (STALE, STALE),
    FIRST_STORES + "if (me) out.GetValue(8); SyncAll();" + FLUSH + "out.GetValue(0);": (None, None),
    FIRST_STORES + "SyncAll(); out.GetValue(0); out.GetValue(1);": (None, None),
    "if (me == 0) out.SetValue(0, 1); SyncAll(); if (me) out.GetValue(0); SyncAll();" + FLUSH: (
        DIRTY,
        DIRTY,
    ),
}
CASES = [
    pytest.param(chip, cores, body, says, id=f"{cores}-{number}-{chip}")
    for cores, table in ((1, ON_ONE_CORE), (2, ON_TWO_CORES))
    for number, (body, outcomes) in enumerate(table.items())
    for chip, says in zip(CHIPS, outcomes, strict=False)
]
OVERWRITES = ONES + BARRIER + "out.GetValue(0); DataCopy(out, x, 8);"


@pytest.fixture(scope="module")
def run(make_bench):
    benches = {}

    def run(chip, body, **settings):
        if chip not in benches:
            bodies = [case.values[2] for case in CASES if case.values[0] == chip]
            benches[chip] = make_bench([SETUP + body for body in (*bodies, OVERWRITES)], chip)
        arrays = np.zeros((2, 64), np.float32)
        benches[chip].run(SETUP + body, arrays[:1], arrays[1], initialised=True, **settings)

    return run


@pytest.mark.parametrize(("chip", "cores", "body", "says"), CASES)
def test_only_what_the_vendor_orders_is_ordered(run, chip, cores, body, says):
    with pytest.raises(HFusionError, match=says) if says else nullcontext():
        run(chip, body, cores=cores)


def test_a_store_waits_for_a_scalar_read_only_under_automatic_synchronisation(run):
    run(A2, OVERWRITES)
    with pytest.raises(HFusionError, match="HardEvent::S_MTE3"):
        run(A2, OVERWRITES, auto_sync=False)


OWN_KERNEL = f"""#include "kernel_operator.h"
using namespace AscendC;
constexpr auto VECIN = TPosition::VECIN, VECOUT = TPosition::VECOUT;
extern "C" __global__ __aicore__ void own(__gm__ float* x, __gm__ float* y, int pools, int waits) {{
  TPipe pipe;
  GlobalTensor<float> in, out;
  in.SetGlobalBuffer(x);
  out.SetGlobalBuffer(y);
  TBufPool<TPosition::VECCALC> pool;
  if (!pools) Fill(out, 64, 1.0f);
  pipe.InitBufPool(pool, 256);
  if (pools) {store("pool")}
  if (waits) {BARRIER}
  pool.Reset();
  {load("pool")}
}}"""


@pytest.mark.parametrize("pools", [0, 1], ids=["Fill", "TBufPool"])
def test_a_load_does_not_wait_for_the_stores_of(pools, tmp_path):
    (tmp_path / "own.cpp").write_text(OWN_KERNEL)
    kernel, (x, y) = hf.load_kernel(tmp_path / "own.cpp")[1], np.zeros((2, 64), np.float32)
    kernel(x, y, pools, 1)
    assert (y == 1).all()
    with pytest.raises(HFusionError, match=r"pipe MTE2.*the same UB.*PipeBarrier<PIPE_ALL>"):
        kernel(x, y, pools, 0)
