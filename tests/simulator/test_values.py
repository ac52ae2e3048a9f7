"""What the calls compute: the chip's quirks, the plain functions, and the calls that move lanes."""

import math
from typing import NamedTuple

import numpy as np
import pytest
from numpy import float16 as f16
from numpy import float32 as f32
from numpy import inf, int16, int32, int64, nan, uint8, uint16

A2, A950 = "ascend910b", "ascend950"
NAMES = {f16: "half", f32: "float", int16: "int16_t", int32: "int32_t", int64: "int64_t"}
NAMES |= {uint8: "uint8_t", uint16: "uint16_t"}
IEEE = "AscendCUtils::SetOverflow(1);"
WRONG = 12345
RAMP = np.arange(256, dtype=f32)


class Case(NamedTuple):
    """`calls` computes `y` from `x` and `z`, the inputs, of `n` elements each."""

    calls: str
    inputs: list
    expected: np.ndarray
    target: str = A2
    rtol: float = 0

    @property
    def body(self):
        source, result = NAMES[self.inputs[0].dtype.type], NAMES[self.expected.dtype.type]
        return (
            f"auto x = b.In<{source}>(0), z = b.In<{source}>(1); auto y = b.New<{result}>(512);"
            f"auto tmp = b.Tmp(); uint32_t n = b.n; {self.calls} b.Out(y, {self.expected.size});"
        )


def bits(flags):
    return np.packbits(flags, bitorder="little")


QUIRKS = {
    "int32 LT computes EQ": Case(
        "Compare(y, x, z, CMPMODE::LT, 64);",
        [int32([1, 2, 3, 4] * 2), int32([2] * 8)],
        bits([0, 1, 0, 0] * 2),
    ),
    "int32 LT works on the 950": Case(
        "Compare(y, x, z, CMPMODE::LT, 64);",
        [int32([1, 2, 3, 4] * 2), int32([2] * 8)],
        bits([1, 0, 0, 0] * 2),
        A950,
    ),
    "NaN compares false": Case(
        "CompareScalar(y, x, 0.0f, CMPMODE::GE, 64);",
        [f32([nan, -0.0, -1, 1] * 2)],
        bits([0, 1, 0, 1] * 2),
    ),
    "Compare drops a partial repeat": Case(
        "y = b.Filled<uint8_t>(7); Compare(y, x, z, CMPMODE::EQ, 72);",
        [RAMP],
        uint8([255] * 8 + [7]),
    ),
    "DataCopy drops a partial block": Case(
        "y = b.Filled(-1.0f); DataCopy(y, b.Global(b.inputs[0]), 15);", [RAMP], f32([*range(8), -1])
    ),
    "int32 And counts 16-bit lanes": Case(
        "y = b.Filled(9); And(y, x, z, n);", [int32([-1] * 4)], int32([-1, -1, 9, 9])
    ),
    "int32 And works on the 950": Case(
        "And(y, x, z, n);", [int32([-1] * 4)], int32([-1] * 4), A950
    ),
    "narrowing saturates": Case(
        "Cast(y, x, RoundMode::CAST_NONE, n);",
        [int32([70000, -70000, 5])],
        int16([32767, -32768, 5]),
    ),
    "narrowing wraps on request": Case(
        "SetSaturationFlag<SaturationMode::CAST>(false); Cast(y, x, RoundMode::CAST_NONE, n);",
        [int32([65537])],
        int16([1]),
    ),
    "rounding loses -0": Case(
        "Cast(y, x, RoundMode::CAST_CEIL, n);", [f32([-0.0, -0.5])], f32([0.0, -0.0])
    ),
    "signed ShiftLeft keeps the sign": Case(
        "ShiftLeft(y, x, int16_t(1), n);",
        [uint16([0xAAAA, 0x4001]).view(int16)],
        uint16([0xD554, 2]).view(int16),
    ),
    "unsigned ShiftLeft": Case(
        "ShiftLeft(y, x, uint16_t(1), n);", [uint16([0xAAAA])], uint16([0x5554])
    ),
    "ShiftRight by the width": Case("ShiftRight(y, x, 32, n);", [int32([-5, 5])], int32([-1, 0])),
    "Reciprocal is an estimate": Case("Reciprocal(y, x, n);", [f32([1, 0])], f32([511 / 512, inf])),
    "Rsqrt is an estimate": Case("Rsqrt(y, x, n);", [f16([4])], f16([511 / 1024])),
    "half saturates at first": Case(
        "Add(y, x, z, n);", [f16([6e4, nan, -inf])], f16([65504, 0, -65504])
    ),
    "half after SetOverflow": Case(IEEE + "Add(y, x, z, n);", [f16([6e4, nan])], f16([inf, nan])),
    "Cast to half saturates at first": Case(
        "Cast(y, x, RoundMode::CAST_RINT, n);", [f32([1e9, nan])], f16([65504, 0])
    ),
    "float never saturates": Case("Mul(y, x, z, n);", [f32([1e30, nan])], f32([inf, nan])),
    "Max": Case(
        "Max(y, x, z, n);", [f32([nan, 1, -0.0, 0]), f32([1, nan, 0, -0.0])], f32([nan, nan, 0, 0])
    ),
    "Min": Case(
        "Min(y, x, z, n);",
        [f32([nan, 1, -0.0, 0]), f32([1, nan, 0, -0.0])],
        f32([nan, nan, -0.0, -0.0]),
    ),
    "Relu": Case("Relu(y, x, n);", [f32([nan, -0.0, -1, 2])], f32([nan, 0, 0, 2])),
    "integers wrap": Case("Mul(y, x, z, n);", [int16([300])], int16([90000 - 65536])),
    "A2 keeps subnormals": Case("Div(y, x, z, n);", [f32([2**-126]), f32([2])], f32([2**-127])),
    "the 950 flushes subnormals": Case(
        "Div(y, x, z, n);", [f32([2**-126]), f32([2])], f32([0]), A950
    ),
    "a config keeps them": Case(
        "static constexpr DivConfig c{DivAlgo::PRECISION_0ULP_FTZ_FALSE};"
        "Div<float, c>(y, x, z, n);",
        [f32([2**-126]), f32([2])],
        f32([2**-127]),
        A950,
    ),
    "multiply-add rounds both ways": Case(
        "y = b.Filled(-1.0f); MulAddDst(y, x, z, n);",
        [f32([1 + 2**-12] * 2)],
        f32([2**-11 + 2**-24, 2**-11]),
    ),
    "Tanh near 0": Case("Tanh(y, x, tmp, n);", [f32([1e-8, inf, nan])], f32([0, 1, nan])),
    "Sinh near 0": Case("Sinh(y, x, tmp, n);", [f32([1e-8])], f32([0])),
    "the 950's Sinh and Cosh overflow early below 0": Case(
        "Sinh(y, x, tmp, n); Cosh(y[8], x, tmp, n); y.SetValue(1, y.GetValue(8));",
        [f32([-88])],
        f32([-inf, inf]),
        A950,
    ),
    "Asinh near 0": Case("Asinh(y, x, tmp, n);", [f32([1e-8])], f32([0])),
    "Acosh near 1": Case("Acosh(y, x, tmp, n);", [f32([1.0002435])], f32([0.022068288])),
    "Asin near 0, and far from it": Case(
        "Asin(y, x, tmp, n);", [f32([1e-25, 0.7071099])], f32([0, 0.78545845])
    ),
    "Acos near 0.7071": Case("Acos(y, x, tmp, n);", [f32([0.70709383])], f32([0.78547227])),
    "Atan clips": Case("Atan(y, x, tmp, n);", [f32([inf])], f32([1.5706965])),
    "Sin loses -0": Case("Sin(y, x, tmp, n);", [f32([-0.0])], f32([0])),
    "Tan loses -0": Case("Tan(y, x, tmp, n);", [f32([-0.0])], f32([0])),
    "Power of a tiny exponent": Case("Power(y, x, 1e-24f, tmp, n);", [f32([-4.6])], f32([1])),
    "the 950's Power knows better": Case(
        "Power(y, x, 1e-24f, tmp, n);", [f32([-4.6])], f32([nan]), A950
    ),
    "the 950's Log2 flushes": Case("Log2(y, x, n);", [f32([1e-40])], f32([-inf]), A950),
    "the 950 gathers by 16-bit indices": Case(
        "Gather(y, x, b.Filled<uint32_t>(65536 + 2), 0, 1);", [uint8([5, 6, 7])], uint8([7]), A950
    ),
    "Sin out of range": Case("Sin(y, x, tmp, n);", [f32([1e5, inf])], f32([WRONG, nan])),
    "Sin with the full range": Case(
        "static constexpr SinConfig c{SinAlgo::RADIAN_REDUCTION};"
        "Sin<float, false, c>(y, x, tmp, n);",
        [f32([1e5])],
        f32([math.sin(1e5)]),
        A950,
    ),
    "Asin out of range": Case("Asin(y, x, tmp, n);", [f32([2])], f32([WRONG])),
    "Atanh out of range": Case("Atanh(y, x, tmp, n);", [f32([0, 0.995])], f32([WRONG, WRONG])),
    "Fmod": Case(
        "Fmod(y, x, z, tmp, n);", [f32([-7, 1, 2**30]), f32([2, inf, 3])], f32([-1, nan, 0])
    ),
    "Round": Case("Round(y, x, tmp, n);", [f32([0.5, 1.5, 2.5, -0.0])], f32([0, 2, 2, 0])),
    "Power": Case(
        "Power(y, x, z, tmp, n);",
        [f32([-2, -2, 0, 1]), f32([3, 0.5, 0, inf])],
        f32([-8, nan, 1, 1]),
        rtol=2e-7,
    ),
    "Select mode 0 reuses its bits": Case(
        "auto m = b.Filled<uint64_t>(0); m.SetValue(0, 2);"
        "Select(y, m, x, b.Filled(0.0f), SELMODE::VSEL_CMPMASK_SPR, 128);",
        [RAMP],
        np.where(RAMP % 64 == 1, RAMP, 0)[:128],
    ),
    "a load fills with its first element": Case(
        "DataCopyPad(y, b.Global(b.inputs[0])[5], b.Row<float>(2), {true, 0, 0, 9});",
        [RAMP],
        f32([5, 6, 5, 5]),
    ),
    "the atomic type is not the tensor's": Case(
        "b.Out(x); SetAtomicAdd<int16_t>(); b.Out(x); SetAtomicNone(); PipeBarrier<PIPE_ALL>();"
        "DataCopyPad(y, b.Global<int32_t>(b.output), b.Row<int32_t>(1), {});",
        [int32([0x8000])],
        int32([0]),
    ),
}

X, Z = np.random.default_rng(0).uniform(0.1, 0.9, (2, 40)).astype(f32)
erf, lgamma = np.vectorize(math.erf), np.vectorize(math.lgamma)
UNARY = {
    "Exp": np.exp, "Ln": np.log, "Sqrt": np.sqrt, "Abs": np.abs, "Log": np.log, "Log2": np.log2,
    "Log10": np.log10, "Sin": np.sin, "Cos": np.cos, "Tan": np.tan, "Tanh": np.tanh, "Erf": erf,
    "Asin": np.arcsin, "Acos": np.arccos, "Atan": np.arctan, "Sinh": np.sinh, "Cosh": np.cosh,
    "Asinh": np.arcsinh, "Atanh": np.arctanh, "Lgamma": lgamma, "Floor": np.floor,
    "Ceil": np.ceil, "Trunc": np.trunc, "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Gelu": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
}  # fmt: skip
BINARY = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}
BINARY |= {"Max": np.maximum, "Min": np.minimum}
FUNCTIONS = {}
for dtype, rtol in ((f32, 2e-6), (f16, 2e-3)):
    x, z, half = X.astype(dtype), Z.astype(dtype), f"{NAMES[dtype]}(0.5)"
    for name, function in UNARY.items():
        expected = function(x.astype(float)).astype(dtype)
        bound = max(rtol, 1e-4 * (name in ("Asin", "Acos", "Atan")))  # Their series stop early.
        FUNCTIONS[f"{name} {half}"] = Case(f"{name}(y, x, n);", [x], expected, rtol=bound)
    for name, function in BINARY.items():
        FUNCTIONS[f"{name} {half}"] = Case(f"{name}(y, x, z, n);", [x, z], function(x, z))
        FUNCTIONS[f"{name}s {half}"] = Case(
            f"{name}s(y, x, {half}, n);", [x], function(x, dtype(0.5)), A950
        )

P, Q = int16([-7, 12, 5]), int16([2, 10, 3])
FUNCTIONS |= {
    "Acosh": Case("Acosh(y, x, n);", [X + 1], np.arccosh(X + 1), rtol=2e-6),
    "LeakyRelu": Case("LeakyRelu(y, x, 0.5f, n);", [f32([-2, 2])], f32([-1, 2])),
    "Axpy": Case("y = b.Filled(1.0f); Axpy(y, x, half(2), n);", [f16([3, 4])], f32([7, 9])),
    "FusedMulAdd": Case(
        "y = b.Filled(2.0f); FusedMulAdd(y, x, z, n);", [f32([3]), f32([1])], f32([7])
    ),
    "Not": Case("Not(y, x, n);", [P], ~P),
    "Or": Case("Or(y, x, z, n);", [P, Q], P | Q),
    "Xor": Case("Xor(y, x, z, tmp, n);", [P, Q], P ^ Q),
    "BitwiseXor": Case("BitwiseXor(y, x, z, n);", [P, Q], P ^ Q, A950),
    "Ands, Ors, Neg": Case(
        "Ands(y, x, int16_t(6), n); Ors(y, y, int16_t(8), n); Neg(y, y, n);",
        [P],
        -(P & 6 | 8),
        A950,
    ),
    "integer Div": Case("Div(y, x, z, n);", [P, Q], int16([-3, 1, 1]), A950),
    "scalar on the left": Case("Subs(y, int16_t(1), x, n);", [P], 1 - P, A950),
    "shift by a tensor": Case("ShiftRight(y, x, z, n);", [P, Q], P >> Q, A950),
    "int64 Sign": Case("Sign(y, x, n);", [int64([-(2**40), 0, 3])], int64([-1, 0, 1]), A950),
    "IsNan, Where": Case(
        "auto c = b.New<bool>(); IsNan(c, x, n); Where(y, 5.0f, x, c, n);",
        [f32([nan, 1])],
        f32([5, 1]),
        A950,
    ),
    "Truncate": Case(
        "Truncate<float, RoundMode::CAST_FLOOR>(y, x, n);", [f32([-1.5])], f32([-2]), A950
    ),
    "Select a scalar": Case(
        "Compare(tmp, x, z, CMPMODE::GT, 64);"
        "Select(y, tmp, x, 0.0f, SELMODE::VSEL_TENSOR_SCALAR_MODE, n);",
        [X, Z],
        np.where(X > Z, X, 0),
    ),
    "scalar atomics": Case(
        "b.Out(x); PipeBarrier<PIPE_ALL>(); auto* p = (uint32_t*)b.output;"
        "y.SetValue(0, AtomicAdd(p, 2u)); y.SetValue(1, AtomicCas(p, 7u, 1u));"
        "y.SetValue(2, AtomicExch(p, 0u));",
        [int32([5])],
        int32([5, 7, 1]),
        A950,
    ),
}

ROWS = RAMP.reshape(4, 64)
PADDED = RAMP[:48].reshape(3, 16)[:, :11]
SHAPE = "uint32_t shape[] = {3, 11};"
LAYOUTS = {
    "a row against each repeat": Case(
        "Sub(y, x, x, 64, 4, {1, 1, 1, 8, 8, 0});", [RAMP], ROWS - ROWS[0]
    ),
    "a column through Brcb": Case(
        "auto c = b.New(); Brcb(c, x, 1, {1, 8}); Mul(y, x, c, 64, 4, {1, 1, 0, 8, 8, 1});",
        [RAMP],
        ROWS * RAMP[:4, None],
    ),
    "repeats that accumulate": Case(
        "Duplicate(y, 0.0f, 64); Add(y, x, y, 64, 4, {1, 1, 1, 0, 8, 0});", [RAMP], ROWS.sum(0)
    ),
    "a mask of bits": Case(
        "uint64_t mask[] = {0b1010, 0}; Abs(y, x, 4); Duplicate(y, 9.0f, mask, 1, 1, 8);",
        [RAMP],
        f32([0, 9, 2, 9]),
    ),
    "Adds by blocks": Case(
        "Adds(y, x, 1.0f, 16, 1, {1, 2, 8, 8});", [RAMP], RAMP.reshape(-1, 8)[[0, 2]] + 1
    ),
    "Cast by repeats": Case(
        "Cast(y, x, RoundMode::CAST_NONE, 64, 4, {1, 1, 4, 8});", [RAMP], f16(RAMP)
    ),
    "Copy": Case("Copy(y, x, 16, 3, {1, 1, 2, 0});", [RAMP], np.tile(RAMP[:16], 3)),
    "a strided load": Case(
        "DataCopyPad(y, b.Global(b.inputs[0]), DataCopyExtParams{2, 8, 12, 0, 0}, {true, 1, 1,"
        "-1});",
        [RAMP],
        f32([-1, 0, 1, *[-1] * 6, 5, 6]),
    ),
    "a backward load": Case(
        "DataCopyPad(y, b.Global(b.inputs[0])[3], DataCopyExtParams{2, 4, -8, 0, 0}, {});",
        [RAMP],
        f32([3] * 8 + [2]),
        A950,
    ),
    "a strided store": Case(
        "DataCopyPad(b.Global(b.workspace), x, DataCopyExtParams{4, 8, 1, 0, 0});"
        "PipeBarrier<PIPE_ALL>(); DataCopy(y, b.Global(b.workspace), 8);",
        [RAMP],
        RAMP.reshape(-1, 16)[:4, :2],
    ),
    "DataCopy by blocks": Case(
        "DataCopy(y, x, {2, 1, 1, 0});", [RAMP], RAMP.reshape(-1, 8)[[0, 2]]
    ),
    "GatherMask": Case(
        "uint64_t k; GatherMask(y, x, 1, false, 0, {1, 2, 8, 0}, k); ASSERT(k == 64);",
        [RAMP],
        RAMP[:128:2],
    ),
    "GatherMask counted": Case(
        "uint64_t k; GatherMask(y, x, 7, true, 11, {1, 3, 2, 0}, k);", [RAMP], PADDED
    ),
    "GatherMask by bits": Case(
        "uint64_t k; GatherMask(y, x, b.Filled(6u), false, 0, {1, 1, 8, 0}, k);",
        [RAMP],
        f32([1, 2, 33, 34]),
    ),
    "Gather": Case(
        "auto at = b.New<int32_t>(); ArithProgression(at, 0, 12, 5);"
        "Gather(y, x, at.ReinterpretCast<uint32_t>(), 4, 5);",
        [RAMP],
        RAMP[1:16:3],
    ),
    "CreateVecIndex": Case("CreateVecIndex(y, 3.0f, 100);", [RAMP], RAMP[3:103]),
    "Broadcast columns": Case(
        SHAPE + "uint32_t from[] = {3, 1}; Broadcast<float, 2, 1>(y, x, shape, from, tmp);",
        [RAMP],
        np.repeat(RAMP[:3], 11),
    ),
    "Broadcast rows": Case(
        "uint32_t from[] = {1, 8}, to[] = {3, 8}; BroadCast<float, 2, 0>(y, x, to, from);",
        [RAMP],
        np.tile(RAMP[:8], 3),
    ),
    "Broadcast of any rank": Case(
        "uint32_t from[] = {2, 1, 3}, to[] = {2, 2, 3}; BroadcastTiling t;"
        "GetBroadcastTilingInfo<float>(3, to, from, false, t); Broadcast(y, x, to, from, &t);",
        [RAMP],
        RAMP[:6].reshape(2, 1, 3).repeat(2, 1),
        A950,
    ),
    "ReduceSum": Case(
        "ReduceSum(y[1], x, b.New(), 201); y.SetValue(0, 0);", [RAMP], f32([0, 20100])
    ),
    "ReduceSum rounds each step": Case(
        "ReduceSum(y, x, b.New<half>(), n);", [f16([2048, 1, 1, 0])], f16([2048])
    ),
    "ReduceMin with its index": Case(
        "ReduceMin(y, x, b.New(), n, true);", [f32([3, 1, 1])], f32([1, int32(1).view(f32)])
    ),
    "WholeReduceSum": Case("WholeReduceSum(y, x, 11, 3, 1, 1, 2);", [RAMP], PADDED.sum(1)),
    "WholeReduceMax with its index": Case(
        "WholeReduceMax(y, x, 64, 1, 1, 1, 8);", [RAMP], f32([63, int32(63).view(f32)])
    ),
    "ReduceRepeat": Case(
        "ReduceRepeat<ReduceType::MIN>(y, x, 64, 4, 1, 1, 8, ReduceOrder::ORDER_ONLY_VALUE);",
        [RAMP],
        ROWS.min(1),
    ),
    "BlockReduceMax": Case(
        "BlockReduceMax(y, x, 4, 64, 1, 1, 8);", [RAMP], RAMP.reshape(-1, 8).max(1)
    ),
    "ReduceDataBlock": Case(
        "ReduceDataBlock<ReduceType::SUM>(y, x, 64, 4, 1, 1, 8);",
        [RAMP],
        RAMP.reshape(-1, 8).sum(1),
    ),
    "ReduceSum AR": Case(
        SHAPE + "ReduceSum<float, Pattern::Reduce::AR>(y, x, tmp, shape, true);",
        [RAMP],
        PADDED.sum(1),
    ),
    "ReduceMax RA": Case(
        SHAPE + "ReduceMax<float, Pattern::Reduce::RA, true>(y, x, shape, true);",
        [RAMP],
        PADDED.max(0),
    ),
}
CASES = QUIRKS | FUNCTIONS | LAYOUTS


@pytest.fixture(scope="module")
def benches(make_bench):
    return {
        target: make_bench([case.body for case in CASES.values() if case.target == target], target)
        for target in (A2, A950)
    }


@pytest.mark.parametrize("name", CASES)
def test_value(benches, name):
    case = CASES[name]
    expected = case.expected.ravel()
    actual = benches[case.target].run(case.body, case.inputs, np.zeros_like(expected))
    np.testing.assert_allclose(actual, expected, rtol=case.rtol)
    np.testing.assert_array_equal(
        np.signbit(actual[actual == 0]), np.signbit(expected[actual == 0])
    )


@pytest.mark.parametrize("ulps", [-1, 1])
def test_quotients_can_be_made_inexact(benches, ulps):
    body = CASES["A2 keeps subnormals"].body
    actual = benches[A2].run(body, [f32([6]), f32([3])], f32([0]), division_error=ulps)
    assert actual[0] == np.nextafter(f32(2), f32(ulps * inf))
