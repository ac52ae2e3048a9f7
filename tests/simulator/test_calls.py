"""Sorting, the mask register, the repeat forms and waits between cores, against numpy."""

import re

import numpy as np
import pytest

from hfusion_py.errors import HFusionError

A2, A950, A310 = "ascend910b", "ascend950", "ascend310p"
RNG = np.random.default_rng(5)
X, Y = RNG.integers(-40, 40, (2, 256)).astype(np.float32)
ORDER = np.argsort(-X, kind="stable")
SETUP = """
auto x = b.New(), y = b.New(), z = b.Filled<float>(0, 2048), w = b.New(2048);
auto out = b.Global(b.output);
DataCopy(x, b.Global(b.inputs[0]), 256); DataCopy(y, b.Global(b.inputs[1]), 256);
PipeBarrier<PIPE_ALL>();
auto h = b.New<half>(); Cast(h, x, RoundMode::CAST_NONE, 256);
auto ramp = b.New<int32_t>(); CreateVecIndex(ramp, 0, 256);
auto index = ramp.ReinterpretCast<uint32_t>();
auto bits = b.Tmp(256);
"""
STORE = "PipeBarrier<PIPE_ALL>(); DataCopy(out, z, 512);"
AS_FLOAT = """auto mode = npu_model::kIs950 ? RoundMode::CAST_RINT : RoundMode::CAST_NONE;
Cast(z[256], w.ReinterpretCast<int32_t>(), mode, 256);"""
PICK = "SELMODE::VSEL_TENSOR_TENSOR_MODE"
FULL_SORT = f"""auto tmp = b.New(2048), sorted = b.New(2048); LocalTensor<float> scores;
Concat(scores, x, b.New(2048), 16); int repeats = npu_model::kIs310P ? 16 : 8;
Sort<float, true>(sorted, scores, index, tmp, repeats);
Extract(z, w.ReinterpretCast<uint32_t>(), sorted, repeats); {AS_FLOAT}"""
RUNS = """Sort32(w, x, index, 8); uint16_t lengths[] = {32, 32, 32, 32};
MrgSortSrcList<float> lists(w, w[64], w[128], w[192]);"""


def pairs(order):
    return np.stack([X[order], order.astype(np.uint32).view(np.float32)], 1)


def sorted_runs(length):
    runs = np.argsort(-X.reshape(-1, length), 1, kind="stable")
    return (runs + np.arange(0, 256, length)[:, None]).ravel()


def until_a_list_ends():
    order = np.argsort(-X[:64], kind="stable")
    taken = np.cumsum(order < 32)
    end = min(np.argmax(taken == 32), np.argmax(np.arange(1, 65) - taken == 32))
    return [taken[end], end + 1 - taken[end]]


ON_A2 = {
    "Sort32(z, x, index, 8);": pairs(sorted_runs(32)),
    RUNS + "MrgSort(z, lists, MrgSort4Info(lengths, false, 15, 2));": pairs(sorted_runs(128)),
    RUNS
    + """uint32_t taken[4]; MrgSort<float, true>(w[1024], lists, lengths, taken, 3, 1);
    z.SetValue(0, taken[0]); z.SetValue(1, taken[1]);""": until_a_list_ends(),
    FULL_SORT: [X[ORDER], ORDER],
    """SetMaskCount(); SetVectorMask<float, MaskMode::COUNTER>(150);
    Add<float, false>(z, x, y, MASK_PLACEHOLDER, 1, {}); SetMaskNorm();""": (X + Y)[:150],
    "SetVectorMask<float>(0, 5); Abs<float, false>(z, x, MASK_PLACEHOLDER, 1, {});": (
        np.abs(X[:3]) * [1, 0, 1] + 0
    ),
    """SetMaskCount(); SetVectorMask<float>(0, 100);
    WholeReduceSum<float, false>(z, x, MASK_PLACEHOLDER, 1, 1, 1, 8); SetMaskNorm();""": [
        X[:64].sum(),
        X[64:100].sum(),
    ],
    """SetMaskCount(); SetVectorMask<float, MaskMode::COUNTER>(96);
    Copy<float, false>(z, x, MASK_PLACEHOLDER, 2, {1, 0, 12, 1}); SetMaskNorm();""": (
        np.tile(X[:16].reshape(2, 8), 12)
    ),
    f"""Compare(bits, x, y, CMPMODE::LT, 64, 4, {{1, 1, 1, 8, 8, 0}});
    Select(z, bits, x, y, {PICK}, 64, 4, {{1, 1, 1, 8, 8, 0}});""": np.minimum(
        X, np.tile(Y[:64], 4)
    ),
    """Compares(bits, x, 3.0f, CMPMODE::GT, 64, 2, {});
    Select(z, bits, x, 3.0f, SELMODE::VSEL_TENSOR_SCALAR_MODE, 8, 2, {1, 1, 1, 1, 8, 8});""": (
        np.maximum([X[:8], X[64:72]], 3)
    ),
    """Compare(x, y, CMPMODE::GE, 64, {}); GetCmpMask(bits); SetCmpMask(bits);
    Select<float, SELMODE::VSEL_CMPMASK_SPR>(z, x, y, 1, {});""": np.maximum(X, Y)[:64],
    "ReduceSum(z, x, w, 10, 4, 8); z.SetValue(1, GetAccVal<float>());": (
        [X.reshape(4, 64)[:, :10].sum()] * 2
    ),
    "ReduceMin(z, x, w, 64, 4, 8, true);": [X.min(), np.uint32(X.argmin()).view(np.float32)],
    """WholeReduceMax(w, x, 64, 4, 1, 1, 8); float value, at; GetReduceMaxMinCount(value, at);
    z.SetValue(0, value); z.SetValue(1, GetScalarBitcodeValue<float, int32_t>(at));""": [
        X.max(),
        X.argmax(),
    ],
    "PairReduceSum(z, x, 4, 64, 1, 1, 8);": X.reshape(-1, 2).sum(1),
    "ReducePairElem<ReduceType::SUM>(z, x, 64, 4, 1, 1, 8);": X.reshape(-1, 2).sum(1),
    "RepeatReduceSum(z, x, 4, 10, 0, 1, 1, 8);": X.reshape(4, 64)[:, :10].sum(1),
    "ReduceSum(z, x, w, 256); z.SetValue(1, GetReduceRepeatSumSpr<float>());": [X.sum()] * 2,
    """WholeReduceMin(w, x, 64, 4, 1, 1, 8); float value, at; GetReduceRepeatMaxMinSpr(value, at);
    z.SetValue(0, value);""": [X.min()],
    "SetVectorMask<float>(3); ResetMask(); Abs<float, false>(z, x, MASK_PLACEHOLDER, 1, {});": (
        np.abs(X[:64])
    ),
    RUNS
    + """MrgSort(w[1024], lists, MrgSort4Info(lengths, true, 3, 1)); uint16_t n[4];
    GetMrgSortResult(n[0], n[1], n[2], n[3]); z.SetValue(0, n[0]); z.SetValue(1, n[1]);""": (
        until_a_list_ends()
    ),
    "Muls(ramp, ramp, 8, 128); Gather(z, x, index, 4, 8, 2, 1);": [X[1:17:2], X[129:145:2]],
    """Muls(ramp, ramp, 64, 8);
    Gatherb(z.ReinterpretCast<uint32_t>(), x.ReinterpretCast<uint32_t>(), index, 1, {1, 8});""": (
        X.reshape(-1, 8)[:16:2]
    ),
    "CreateVecIndex(z, 5.0f, 64, 2, 1, 8);": np.arange(5, 133),
    "AddRelu(z, x, y, 256); SubRelu(z[256], x, y, 256);": np.maximum([X + Y, X - Y], 0),
    "Transpose(h, h); Cast(z, h, RoundMode::CAST_NONE, 256);": X.reshape(16, 16).T,
    "Transpose(z, x, bits, {2, 4, 2, 16, TransposeType::TRANSPOSE_NCHW2NHWC});": (
        X.reshape(2, 4, 32).transpose(0, 2, 1)
    ),
    """LocalTensor<float> to[16], from[16];
    for (int i = 0; i < 16; ++i) to[i] = z[8 * i], from[i] = x[8 * i];
    TransDataTo5HD(to, from, {});""": X[:128].reshape(16, 8).T,
    """auto nibbles = bits.ReinterpretCast<int4b_t>(); Cast(nibbles, h, RoundMode::CAST_RINT, 256);
    Cast(h, nibbles, RoundMode::CAST_NONE, 256); Cast(z, h, RoundMode::CAST_NONE, 256);
    z.SetValue(256, bits.GetValue(0));""": [
        *X.clip(-8, 7),
        (X[:2].clip(-8, 7).astype(int) & 15) @ [1, 16],
    ],
    """SetDeqScale(half(0.25)); Cast(h, ramp, RoundMode::CAST_NONE, 256);
    Cast(z, h, RoundMode::CAST_NONE, 256);""": np.arange(256) / 4,
    """SetPadValue(7.0f); PipeBarrier<PIPE_ALL>();
    DataCopyPad(z, b.Global(b.inputs[0]), b.Row<float>(5), {false, 0, 3, 0});""": [*X[:5], 7, 7, 7],
    """LocalTensor<float> placed(TPosition::VECCALC, 65536, 256); Abs(placed, x, 256);
    Adds(z, LocalTensor<float>(TPosition::VECIN, 65536 + 32, 8), 1.0f, 8);""": np.abs(X[8:16]) + 1,
}
SCATTER = "Muls(ramp, ramp, 8, 256); Scatter(z, x, index, 4, 256);"
PROPOSALS = "Duplicate(w, 0.0f, 512); ProposalConcat(w, x, 4, 4); RpSort16(w[1024], w, 4);"
VALUES = {
    A2: ON_A2,
    A950: {FULL_SORT: ON_A2[FULL_SORT], SCATTER: np.stack([0 * X + 0, X], 1)},
    A310: {
        FULL_SORT: ON_A2[FULL_SORT],
        "uint64_t kept; GatherMask(z, x, 2, true, 200, {1, 1, 8, 0}, kept);": X[1:200:2],
        PROPOSALS + "ProposalExtract(z, w[1024], 4, 4);": X[sorted_runs(16)[:64]],
        PROPOSALS
        + """uint16_t lengths[] = {16, 16, 16, 16};
        MrgSort4(w, {w[1024], w[1152], w[1280], w[1408]}, MrgSort4Info(lengths, false, 15, 1));
        ProposalExtract(z, w, 4, 4);""": X[sorted_runs(64)[:64]],
        "Sign(z, x, b.Tmp(), 256);": np.sign(X),
        "Floor(z, x, b.Tmp(210000), 256);": X,
    },
}
FAULTS = {
    A2: {
        "x.SetValue(3, 0.0f / 0.0f); Sort32(z, x, index, 1);": "sorted a NaN",
        RUNS + "MrgSort(z, lists, MrgSort4Info(lengths, false, 7, 2));": "four adjacent lists",
        "auto t = b.New(8); Sort<float, true>(z, x, index, t, 8);": "temporary buffer is too small",
        "SetMaskCount(); Abs(z, x, 64, 1, {});": "call SetMaskNorm",
        SCATTER: "A2/A3 lacks this call",
        "Abs(z, LocalTensor<float>(TPosition::VECIN, 65536, 8), 8);": "nothing has written it",
    },
    A950: {"Duplicate(ramp, 0, 8); Scatter(z, x, index, 0, 8);": "two offsets"},
    A310: {
        "b.In();": "DataCopyPad .*the 310P lacks this call",
        "ShiftLeft(ramp, ramp, 1, 8);": "the 310P lacks this call",
        "Sort32(z, x, index, 1);": "the 310P lacks this call",
        "Copy(z, x, 64, 1, {});": "the 310P lacks this call",
        "SetAtomicMax<float>();": "the 310P lacks this call",
        "SetAtomicAdd<int32_t>();": "the 310P does not support int32_t",
        "Cast(b.New<bfloat16_t>(), x, RoundMode::CAST_RINT, 8);": "no cast from float",
        "Cast(h, x, RoundMode::CAST_RINT, 8);": "no round mode CAST_RINT",
        "Compare(bits, ramp, ramp, CMPMODE::EQ, 64);": "the 310P does not support int32_t",
        "Duplicate(x, 3e9f, 8); Floor(z, x, b.Tmp(), 8);": "outside int32_t",
        "Power(z, x, y, b.Tmp(1280), 8);": "1536 are needed",
        "b.Tmp(250000);": "UB overflow",
    },
}
# Each core writes its block of the workspace, and then stores that of the next core.
SHARE = """auto t = b.Filled<float>(GetBlockIdx(), 8); auto shared = b.Global(b.workspace);
int64_t me = GetBlockIdx(), next = (me + 1) % GetBlockNum();
DataCopy(shared[8 * me], t, 8); PipeBarrier<PIPE_ALL>(); {}
DataCopy(t, shared[8 * next], 8); PipeBarrier<PIPE_ALL>();
DataCopy(b.Global(b.output)[8 * me], t, 8);"""
ARGUMENTS = "b.Global<int32_t>(b.workspace), b.New<int32_t>()"
WAITS = {
    "SyncAll();": None,
    f"SyncAll({ARGUMENTS});": None,
    f"IBSet({ARGUMENTS}, me, 0); IBWait({ARGUMENTS}, next, 0);": None,
    "CrossCoreSetFlag<0, PIPE_MTE3>(2); CrossCoreWaitFlag(2);": None,
    "if (me) SyncAll(); else return;": "the chip would hang",
    "SyncAll(); DataCopy(shared[8 * me], t, 8); PipeBarrier<PIPE_ALL>();": "races with core",
    "SyncAll(); ASSERT(me != 1); SyncAll();": "on core 1: failed",
}


@pytest.fixture(scope="module")
def benches(make_bench):
    return {
        chip: make_bench(
            [SETUP + body + STORE for body in (*VALUES[chip], *FAULTS[chip])]
            + [SHARE.format(wait) for wait in WAITS if chip == A2],
            chip,
        )
        for chip in VALUES
    }


def cases(table):
    return [
        pytest.param(chip, body, id="-".join([chip, *re.findall(r"[A-Z][a-z]\w+", body)[:3]]))
        for chip in table
        for body in table[chip]
    ]


@pytest.mark.parametrize(("chip", "body"), cases(VALUES))
def test_values(benches, chip, body):
    expected = np.zeros(512, np.float32)
    values = np.ravel(VALUES[chip][body])
    expected[: values.size] = values
    found = benches[chip].run(SETUP + body + STORE, [X, Y], np.empty(512, np.float32))
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(("chip", "body"), cases(FAULTS))
def test_faults(benches, chip, body):
    with pytest.raises(HFusionError, match=FAULTS[chip][body]):
        benches[chip].run(SETUP + body + STORE, [X, Y], np.empty(512, np.float32))


@pytest.mark.parametrize("wait", WAITS, ids=range(len(WAITS)))
def test_waits_between_cores(benches, wait):
    out = np.zeros((4, 8), np.float32)
    if WAITS[wait]:
        with pytest.raises(HFusionError, match=WAITS[wait]):
            benches[A2].run(SHARE.format(wait), [X], out, cores=4)
    else:
        assert benches[A2].run(SHARE.format(wait), [X], out, cores=4)[:, 0].tolist() == [1, 2, 3, 0]
        assert benches[A2].profile(SHARE.format(wait), [X] * 3, out, cores=4).cores == 4
