"""Each check of the model, with a kernel that breaks it."""

import re
from contextlib import nullcontext

import numpy as np
import pytest

from hfusion_py.errors import HFusionError

A2, A950 = "ascend910b", "ascend950"
XY = "auto x = b.Filled(), y = b.New();"
GM = "auto in = b.Global(b.inputs[0]), out = b.Global(b.output);"
QUEUE = "TQue<VECIN, 1> q; b.pipe.InitBuffer(q, 2, 256); auto t = q.AllocTensor<float>();"
MASK = "auto m = b.New<uint8_t>();"
SHAPES = "uint32_t from[] = {2, 1}, to[] = {2, 9};"
PRECISE = "static constexpr PowerConfig c{PowerAlgo::DOUBLE_FLOAT_TECH};"
RINT = "RoundMode::CAST_RINT"
PICK = "SELMODE::VSEL_TENSOR_TENSOR_MODE"


def pair(element):
    return f"auto x = b.Filled<{element}>(), y = b.New<{element}>();"


def flag(event):
    return f"SetFlag<HardEvent::{event}>(0); WaitFlag<HardEvent::{event}>(0);"


# (call, what the message says): body
TYPES = {
    ("Add", "not support bfloat16_t"): pair("bfloat16_t") + "Add(y, x, x, 8);",
    ("Add", "not support int64_t"): pair("int64_t") + "Add(y, x, x, 8);",
    ("Adds", "not support int8_t"): pair("int8_t") + "Adds(y, x, int8_t(1), 8);",
    ("Div", "not support int32_t"): pair("int32_t") + "Div(y, x, x, 8);",
    ("Abs", "not support int16_t"): pair("int16_t") + "Abs(y, x, 8);",
    ("Not", "not support int32_t"): pair("int32_t") + "Not(y, x, 8);",
    ("Select", "not support int32_t"): pair("int32_t") + MASK + f"Select(y, m, x, x, {PICK}, 8);",
    ("Compare", "not support int16_t"): pair("int16_t")
    + MASK
    + "Compare(m, x, x, CMPMODE::EQ, 128);",
    ("Power", "not support int16_t"): pair("int16_t") + "Power(y, x, x, b.Tmp(), 8);",
    ("Power", "only the 950 takes a config"): XY + PRECISE + "Power<float, false, c>(y, x, x);",
    ("Neg", "only the 950"): XY + "Neg(y, x, 8);",
    ("ShiftLeft", "only the 950"): pair("int32_t") + "ShiftLeft(y, x, x, 8);",
    ("ShiftLeft", "outside 0..32"): pair("int32_t") + "ShiftLeft(y, x, 33, 8);",
    ("AtomicAdd", "only the 950"): "AtomicAdd(reinterpret_cast<int32_t*>(b.output), 1);",
    ("SetAtomicAdd", "not support int64_t"): "SetAtomicAdd<int64_t>();",
    ("DataCopy", "not support bool"): "DataCopy(b.New<bool>(), b.Global<bool>(b.inputs[0]), 32);",
    ("Axpy", "float sources with a half"): XY + "Axpy(b.Filled<half>(), x, 1.0f, 8);",
    ("Cast", "no cast from float to int8_t"): XY + f"Cast(b.New<int8_t>(), x, {RINT}, 8);",
    ("Cast", "no round mode CAST_NONE"): XY + "Cast(b.New<int32_t>(), x, RoundMode::CAST_NONE, 8);",
    ("Cast", "call SetDeqScale first"): pair("int32_t") + f"Cast(b.New<half>(), x, {RINT}, 8);",
    ("ReduceSum", "not support half"): pair("half")
    + SHAPES
    + "ReduceSum<half, Pattern::Reduce::AR>(y, x, to, true);",
    ("Select", "goes with a scalar"): XY + MASK + f"Select(y, m, x, 1.0f, {PICK}, 8);",
}
ALIGNMENT = {
    ("Abs", "not aligned to 32"): XY + "Abs(y, x[1], 8);",
    ("DataCopy", "not aligned to 32"): XY + GM + "DataCopy(y[4], in, 8);",
    ("DataCopy", "not aligned to the element"): XY + "DataCopy(y, b.Global(b.inputs[0] + 1), 8);",
    (
        "GetWithOffset",
        "not aligned",
    ): "TBuf<> t; b.pipe.InitBuffer(t, 64); t.GetWithOffset<float>(1, 4);",
    ("Sign", "not aligned to 32"): XY + "Sign(y, x, b.Tmp()[1], 8);",
    ("ReduceMax", "not aligned to 8"): XY + "ReduceMax(y[1], x, b.New(), 8);",
    ("BlockReduceSum", "not aligned to 32"): XY + "BlockReduceSum(y[4], x, 1, 64, 1, 1, 8);",
    ("Broadcast", "rows must be aligned"): XY
    + "uint32_t from[] = {1, 3}, to[] = {2, 3}; Broadcast<float, 2, 0>(y, x, to, from);",
    ("Gather", "not aligned to the element"): XY + "Gather(y, x, b.Filled<uint32_t>(2), 0, 8);",
}
LIMITS = {
    ("InitBuffer", "UB overflow: the buffers need 188448"): "b.Tmp(188416); b.Tmp(1);",
    ("InitBuffer", "too many buffers: 65"): "for (int i = 0; i < 65; ++i) b.Tmp(32);",
    (
        "InitBuffer",
        "too many buffers: 10",
    ): "TQue<VECIN, 1> q[5]; for (auto& one : q) b.pipe.InitBuffer(one, 2, 32);",
    ("Abs", "the mask is 65"): XY + "Abs(y, x, 65, 1, {});",
    ("Abs", "bits beyond"): XY + "uint64_t mask[] = {1, 1}; Abs(y, x, mask, 1, {});",
    ("Abs", "the mask is empty"): XY + "uint64_t mask[] = {0, 0}; Abs(y, x, mask, 1, {});",
    ("Abs", "the count is -1"): XY + "Abs(y, x, -1);",
    ("WholeReduceSum", "more than 255"): XY + "WholeReduceSum(y, x, 8, 256, 1, 1, 0);",
    ("DataCopyPad", "above 4095"): XY
    + GM
    + "DataCopyPad(y, in, DataCopyExtParams{4096, 4, 0, 0, 0}, {});",
    ("DataCopyPad", "multiple of the element"): XY + GM + "DataCopyPad(y, in, b.Row<char>(3), {});",
    ("DataCopyPad", "padding is above 32"): XY
    + GM
    + "DataCopyPad(y, in, b.Row<float>(1), {true, 9, 0, 0});",
    (
        "DataCopyPad",
        "64-bit type must be 0",
    ): (
        "DataCopyPad(b.New<int64_t>(), b.Global<int64_t>(b.inputs[0]), b.Row<int64_t>(1), {true,"
        "0, 1, 5});"
    ),
    ("DataCopyPad", "VECCALC"): GM
    + "TBuf<> t; b.pipe.InitBuffer(t, 64); DataCopyPad(t.Get<float>(), in, b.Row<float>(1), {});",
    ("Power", "over 65536 times"): pair("int32_t") + "Power(y, x, (1 << 20) - 1, 8);",
    (
        "Gather",
        "more than 255",
    ): "auto x = b.New(16384); Gather(x, x, b.New<uint32_t>(), 0, 16384);",
    ("Brcb", "must not be 0"): XY + "Brcb(y, x, 1, {0, 8});",
    ("Arange", "not negative"): XY + "Arange(y, 0.0f, -1.0f, 8);",
    ("Fmod", "differ in length"): XY + "Fmod(y, x, x[8], b.Tmp(), 8);",
    ("GatherMask", "outside 1..7"): XY
    + "uint64_t k; GatherMask(y, x, 8, false, 0, {1, 1, 8, 0}, k);",
    ("Broadcast", "cannot go from 2 to 3"): XY
    + "uint32_t from[] = {2}, to[] = {3}; Broadcast<float, 1, 0>(y, x, to, from);",
}
OVERLAP = {
    ("Add", "partly overlaps"): XY + "Add(x[8], x, y, 16);",
    ("Abs", "partly overlaps"): XY + "Abs(x[8], x, 64, 1, {});",
    ("Abs", "an earlier repeat wrote"): XY + "Abs(x[64], x, 64, 2, {});",
    ("DataCopy", "partly overlaps"): XY + "DataCopy(x[8], x, 16);",
    ("Sign", "overlaps a source"): XY + "Sign(x, x, b.Tmp(), 8);",
    ("Power", "overlaps a source"): XY + "Power(x, 2.0f, x, b.Tmp(), 8);",
    ("Sign", "temporary buffer overlaps"): XY + "Sign(y, x, x.ReinterpretCast<uint8_t>(), 8);",
    ("Cast", "overlaps a source"): XY
    + "Cast(x, x.ReinterpretCast<half>(), RoundMode::CAST_NONE, 8);",
    ("Compare", "overlaps a source"): XY
    + "Compare(x.ReinterpretCast<uint8_t>(), x, x, CMPMODE::EQ, 64);",
    ("Select", "overlaps a source"): XY
    + f"Select(y, y.ReinterpretCast<uint8_t>(), x, x, {PICK}, 8);",
    ("Brcb", "overlaps a source"): XY + "Brcb(x, x, 1, {1, 8});",
    ("Broadcast", "overlaps a source"): XY + SHAPES + "Broadcast<float, 2, 1>(x, x, to, from);",
    ("WholeReduceSum", "an earlier repeat wrote"): XY + "WholeReduceSum(x[64], x, 64, 2, 1, 1, 8);",
}
TEMPORARIES = {
    ("Sign", "too small: 736 bytes, where 768"): XY + "Sign(y, x, b.Tmp(736), 8);",
    ("Tanh", "where 1024"): pair("half") + "Tanh(y, x, b.Tmp(256), 8);",
    ("Power", "where 1536"): XY + "Power(y, x, 2.0f, b.Tmp(1280), 8);",
    ("Sign", "and 32 of UB are unallocated"): XY + "b.Tmp(188416 - 2048 - 32); Sign(y, x, 8);",
    ("Broadcast", "where 768"): XY
    + SHAPES
    + "auto t = b.Tmp(256); Broadcast<float, 2, 1>(y, x, to, from, t);",
    (
        "ReduceMax",
        "where 64",
    ): "auto x = b.Filled(1.0f, 320); ReduceMax(b.New(), x, b.New(8), 320);",
    ("ReduceSum", "where 512"): XY
    + "uint32_t s[] = {2, 100}; ReduceSum<float, Pattern::Reduce::AR>(y, x, b.Tmp(32), s, true);",
}
QUEUES = {
    ("AllocTensor", "all 2 buffers"): QUEUE + "q.AllocTensor<float>(); q.AllocTensor<float>();",
    ("AllocTensor", "never given back"): QUEUE,
    ("AllocTensor", "InitBuffer has not"): "TQue<VECIN, 1> q; q.AllocTensor<float>();",
    ("InitBuffer", "already"): QUEUE + "b.pipe.InitBuffer(q, 1, 32);",
    ("InitBuffer", "must be positive"): "b.Tmp(0);",
    ("DeQue", "empty"): QUEUE + "q.DeQue<float>();",
    ("EnQue", "its depth is 1"): QUEUE + "q.EnQue(t); q.EnQue(q.AllocTensor<float>());",
    ("EnQue", "does not come from"): QUEUE + "q.EnQue(b.New());",
    ("FreeTensor", "after FreeTensor"): QUEUE + "q.FreeTensor(t); q.FreeTensor(t);",
    ("Abs", "after FreeTensor"): QUEUE + "q.FreeTensor(t); Abs(b.New(), t, 8);",
    ("Abs", "between EnQue and DeQue"): QUEUE + "q.EnQue(t); Abs(b.New(), t, 8);",
    ("Abs", "outlived its TPipe"): XY + "b.pipe.Reset(); Abs(y, x, 8);",
    ("TPipe", "another TPipe"): "TPipe second;",
}
BOUNDS = {
    ("Abs", "outside a tensor of 1024"): XY + "Abs(y, x, 257);",
    ("Abs", "outside a tensor of 992"): XY + "Abs(y[8], x, 64, 4, {});",
    ("operator[]", "outside a tensor"): XY + "x[257];",
    ("GetValue", "outside a tensor"): XY + "x.GetValue(256);",
    ("Get", "outside a tensor"): "TBuf<> t; b.pipe.InitBuffer(t, 64); t.Get<float>(17);",
    ("Gather", "outside a tensor"): XY + "Gather(y, x, b.Filled<uint32_t>(1024), 0, 8);",
    ("DataCopy", "outside 'a'"): XY + GM + "DataCopy(y, in[60], 8);",
    ("DataCopy", "outside 'out'"): XY + GM + "DataCopy(out, x, 72);",
    ("DataCopy", "outside a global tensor of 16"): XY
    + "GlobalTensor<float> g; g.SetGlobalBuffer((float*)b.output, 4); DataCopy(g, x, 8);",
    ("DataCopy", "outside every tensor"): XY
    + "float own[8]; DataCopy(b.Global((GM_ADDR)own), x, 8);",
    ("DataCopy", "call SetGlobalBuffer"): XY + "DataCopy(GlobalTensor<float>(), x, 8);",
    ("DataCopy", "writes to the input 'a'"): XY + GM + "DataCopy(in, x, 8);",
}
UNINITIALISED = {
    ("DataCopyPad", "reaches byte 32 of 'out': InitBuffer"): XY + "Abs(y, x, 8); b.Out(y, 9);",
    ("DataCopyPad", "reaches byte 0 of 'out': AllocTensor"): QUEUE
    + "auto y = b.New(); Exp(y, t, 8); b.Out(y, 8);",
    ("DataCopyPad", "that nothing had written"): XY
    + "DataCopy(y, b.Global(b.workspace), 8); b.Out(y, 8);",
    ("DataCopyPad", "isPad is false"): XY
    + GM
    + "DataCopyPad(y, in, b.Row<float>(1), {false, 0, 1, 0}); b.Out(y, 2);",
    ("DataCopyPad", "scratch space"): XY
    + "auto t = b.Filled<uint8_t>(1, 768); Sign(y, x, t, 8); b.Out(t, 1);",
    ("DataCopyPad", "reaches byte 4 of"): XY
    + MASK
    + f"Abs(y, x, 1); Compare(m, y, x, CMPMODE::EQ, 64); Select(y, m, x, x, {PICK}, 2);"
    + "b.Out(y, 2);",
    ("DataCopyPad", "reaches byte 0 of 'out': InitBuffer"): XY
    + "Abs(y, x, 7); ReduceSum(x, y, b.New(), 8); b.Out(x, 1);",
    ("DataCopyPad", "compared a NaN with NE"): XY
    + MASK
    + 'Compares(m, x, __builtin_nanf(""), CMPMODE::NE, 64); b.Out(m, 1);',
    ("DataCopyPad", "negative exponent"): pair("int32_t") + "Power(y, x, -1, 8); b.Out(y, 1);",
    ("DataCopyPad", "NaN operand"): XY
    + 'Power(y, __builtin_nanf(""), b.Filled(2.0f), 8); b.Out(y, 1);',
    ("Power", "may not end"): pair("int32_t") + "Power(y, x, b.New<int32_t>(), 8);",
    ("GetValue", "element 3 is uninitialised"): XY + "y.GetValue(3);",
    ("Gather", "offset is uninitialised"): XY + "Gather(y, x, b.New<uint32_t>(), 0, 8);",
    ("DataCopy", "byte 0 of 'out' is uninitialised"): XY
    + GM
    + "SetAtomicAdd<float>(); DataCopy(out, x, 8);",
}
HAZARDS = {
    ("SetAtomicMax", "atomic mode is left on"): "SetAtomicMax<float>();",
    ("DataCopy", "add PipeBarrier<PIPE_MTE3>"): XY
    + GM
    + "DataCopy(out, x, 8); SetAtomicAdd<float>(); DataCopy(out, x, 8);",
    ("DataCopy", "add PipeBarrier<PIPE_MTE2>"): XY + GM + "DataCopy(y, in, 8); DataCopy(y, in, 8);",
    ("DataCopy", "HardEvent::MTE2_MTE3"): QUEUE
    + GM
    + "DataCopy(t, in, 8); q.EnQue(t); DataCopy(out, q.DeQue<float>(), 8);",
    ("Abs", "HardEvent::MTE2_V"): XY + GM + "DataCopy(y, in, 8); Abs(x, y, 8);",
    ("DataCopy", "HardEvent::V_MTE3"): XY + GM + "Abs(y, x, 8); DataCopy(out, y, 8);",
    ("DataCopy", "HardEvent::V_MTE2"): XY + GM + "Abs(y, x, 8); DataCopy(x, in, 8);",
    ("Abs", "HardEvent::MTE3_V"): XY + GM + "DataCopy(out, x, 8); Abs(x, x, 8);",
    ("Exp", "HardEvent::MTE2_V"): XY + GM + flag("MTE2_V") + "DataCopy(y, in, 8); Exp(x, y, 8);",
    ("DataCopy", "HardEvent::MTE3_MTE2"): XY + GM + "DataCopy(out, x, 8); DataCopy(y, out, 8);",
    ("SetFlag", "no WaitFlag"): "SetFlag<HardEvent::V_S>(0);",
    ("SetFlag", "still set"): "SetFlag<HardEvent::V_S>(0); SetFlag<HardEvent::V_S>(0);",
    ("SetFlag", "reserved"): "SetFlag<HardEvent::V_S>(EVENT_ID7);",
    ("SetFlag", "outside 0..7"): "SetFlag<HardEvent::V_S>(8);",
    ("WaitFlag", "no SetFlag"): "WaitFlag<HardEvent::V_S>(0);",
    (
        "AllocEventID",
        "all 8 ids",
    ): "for (int i = 0; i < 9; ++i) b.pipe.AllocEventID<HardEvent::V_S>();",
    ("ReleaseEventID", "not held"): "b.pipe.ReleaseEventID<HardEvent::V_S>(0);",
    ("PipeBarrier", "PIPE_S"): "PipeBarrier<PIPE_S>();",
    ("SetValue", "stays in the cache"): GM + "out.SetValue(0, 1);",
}
# These run on two cores, as all do; it is the second that stops.
RACES = {
    ("DataCopy", "races with core 0, where DataCopy at cases.cpp"): XY
    + GM
    + "DataCopy(out, x, 8);",
    ("DataCopy", "reads byte 0 of 'out'"): XY
    + GM
    + "if (GetBlockIdx()) DataCopy(out, x, 8); else DataCopy(y, out, 8);",
    ("DataCopy", "writes byte 0 of 'out'"): XY
    + GM
    + "if (!GetBlockIdx()) DataCopy(out, x, 8); PipeBarrier<PIPE_MTE3>(); SetAtomicAdd<float>();"
    + "DataCopy(out, x, 8); DisableDmaAtomic();",
    ("SetValue", "same cache line"): GM
    + "out.SetValue(GetBlockIdx(), 1);"
    + "DataCacheCleanAndInvalid<float, CacheLine::SINGLE_CACHE_LINE>(out);",
}
SCALAR_CODE = {
    ("scalar code", "by zero"): "b.n = 1 / (b.n - 64);",
    (
        "scalar code",
        "or overflows",
    ): "int low = INT32_MIN, minus = 63 - int(b.n); b.n = low % minus;",
    ("scalar code", "multiplication overflows"): "int n = b.n; b.n = n * 100000000 + n;",
    ("scalar code", "shift amount"): "b.n = 1u << b.n;",
    ("scalar code", "does not fit"): "b.n = int(1e9f * float(b.n));",
    ("ASSERT", "failed: b.n == 1"): "ASSERT(b.n == 1);",
}
ON_950 = {
    ("InitBuffer", "the 950 has 253952"): "b.Tmp(253952); b.Tmp(1);",
    ("Abs", "a count of 0"): XY + "Abs(y, x, 0);",
    ("Mul", "not support int8_t"): pair("int8_t") + "Mul(y, x, x, 8);",
    ("Add", "repeat form"): pair("int64_t") + "Add(y, x, x, 8, 1, {});",
    ("Cast", "no round mode CAST_NONE"): pair("int32_t")
    + "Cast(b.New(), x, RoundMode::CAST_NONE, 8);",
    ("Power", "needs DOUBLE_FLOAT_TECH"): pair("bfloat16_t") + "Power(y, x, x);",
    ("Power", "only for floats"): pair("int32_t") + PRECISE + "Power<int32_t, false, c>(y, x, x);",
    ("Power", "where 3072"): XY + "Power(y, x, x, b.Tmp(2048));",
    (
        "ReduceSum",
        "where 64",
    ): "auto x = b.Filled(1.0f, 600); ReduceSum(b.New(), x, b.New(8), 600);",
    ("ShiftLeft", "must be signed"): pair("uint32_t") + "ShiftLeft(y, x, x, 8);",
    ("DataCopyPad", "divided an integer by zero"): pair("int32_t")
    + "Div(y, x, b.Filled(0), 8); b.Out(y, 1);",
    ("DataCopyPad", "stride is negative"): XY
    + GM
    + "DataCopyPad(out, x, DataCopyExtParams{2, 4, 0, -4, 0});",
    ("Div", "only for float"): pair("half")
    + "static constexpr DivConfig c{DivAlgo::PRECISION_0ULP_FTZ_FALSE}; Div<half, c>(y, x, x, 8);",
    ("Sqrt", "only for float"): pair("half")
    + "static constexpr SqrtConfig c{SqrtAlgo::PRECISION_0ULP_FTZ_FALSE}; Sqrt<half, c>(y, x, 8);",
    ("Broadcast", "not support int64_t"): pair("int64_t")
    + SHAPES
    + "Broadcast<int64_t, 2, 1>(y, x, to, from);",
    ("Broadcast", "256 of UB are unallocated"): XY
    + SHAPES
    + "auto t = b.Tmp(253952 - 2048 - 256); Broadcast<float, 2, 1>(y, x, to, from, t);",
    ("SetSaturationFlag", "only A2"): "SetSaturationFlag<SaturationMode::CAST>(false);",
}
ON_A2 = [TYPES, ALIGNMENT, LIMITS, OVERLAP, TEMPORARIES, QUEUES, BOUNDS, UNINITIALISED]
ON_A2 += [HAZARDS, RACES, SCALAR_CODE]
FAULTS = [(A2, *key, body) for group in ON_A2 for key, body in group.items()]
FAULTS += [(A950, *key, body) for key, body in ON_950.items()]

# What comes close to a fault, and copies the first 8 elements of the input.
LEGAL = [
    GM
    + "TQueBind<VECIN, VECOUT, 1> q; b.pipe.InitBuffer(q, 1, 32); for (int i = 0; i < 2;"
    + "++i) { auto t = q.AllocTensor<float>(); DataCopy(t, in, 8); q.EnQue(t);"
    + "t = q.DeQue<float>(); DataCopy(out, t, 8); q.FreeTensor(t); }",
    XY
    + GM
    + "DataCopy(y, in, 8);"
    + flag("MTE2_V")
    + "Abs(y, y, 8);"
    + flag("V_MTE3")
    + "DataCopy(out, y, 8);",
    XY + GM + "DataCopy(y, in, 8);" + flag("MTE2_S") + "DataCopy(out, y, 8);",
    "auto x = b.In(); b.Tmp(188416 - 1024); b.Out(x, 8);",
    "auto x = b.In(), y = b.New(); Abs(y, x, 8); Abs(y, y, 256); Abs(y, y, 0); b.Out(y, 8);",
    MASK
    + "auto x = b.In(), y = b.New(); Abs(y, x, 8); Compare(m, y, y, CMPMODE::EQ, 64);"
    + "auto w = m.ReinterpretCast<uint16_t>(); Not(w, w, 4);"
    + f"Select(y, m, b.New(), x, {PICK}, 64); b.Out(y, 8);",
    GM
    + "for (int i = 0; i < 8; ++i) out.SetValue(i, in.GetValue(i));"
    + "DataCacheCleanAndInvalid<float, CacheLine::ENTIRE_DATA_CACHE>(out);",
]
# Each is right under automatic synchronisation. body: what it then lacks on A2, and on the 950.
FILLED = "auto x = b.New(), y = b.New(); Duplicate(x, 1.0f, 8); PipeBarrier<PIPE_ALL>();"
UNSYNCHRONISED = {
    FILLED + "Abs(y, x, 8); Abs(x, y, 8);": ("earlier write.*PipeBarrier<PIPE_V>", None),
    FILLED + "Abs(y, x, 8); Exp(x, x, 8);": ("earlier read.*PipeBarrier<PIPE_V>", None),
    FILLED + "Abs(y, x, 8); Exp(y[8], x, 8);": (None, None),
    FILLED + "Abs(y, x, 8); y.GetValue(0);": ("HardEvent::V_S", "HardEvent::V_S"),
    FILLED + "x.SetValue(0, 2); Abs(y, x, 8);": ("HardEvent::S_V", "HardEvent::S_V"),
    FILLED + "x.SetValue(0, 2);" + flag("S_V") + "Abs(y, x, 8);": (None, None),
    FILLED + "Abs(y, x, 8); PipeBarrier<PIPE_V>(); CreateVecIndex(x, 0.0f, 8);": ("V_S", None),
}
INPUT = np.arange(64, dtype=np.float32)


@pytest.fixture(scope="module")
def benches(make_bench):
    return {
        A2: make_bench(
            [*(fault[3] for fault in FAULTS if fault[0] == A2), *LEGAL, *UNSYNCHRONISED], A2
        ),
        A950: make_bench([*ON_950.values(), *UNSYNCHRONISED], A950),
    }


@pytest.mark.parametrize(("target", "call", "says", "body"), FAULTS, ids=lambda text: text[:24])
def test_a_broken_kernel_stops_and_names_the_call(benches, target, call, says, body):
    with pytest.raises(HFusionError, match=f"stopped: {re.escape(call)} .*{re.escape(says)}"):
        benches[target].run(body, [INPUT], np.zeros(64, np.float32), cores=2)


@pytest.mark.parametrize("body", LEGAL, ids=range(len(LEGAL)))
def test_a_legal_kernel_runs_even_after_a_fault(benches, body):
    with pytest.raises(HFusionError):
        benches[A2].run(HAZARDS["SetAtomicMax", "atomic mode is left on"], [INPUT], INPUT.copy())
    assert benches[A2].run(body, [INPUT], np.zeros(8, np.float32)).tolist() == list(range(8))


@pytest.mark.parametrize("body", UNSYNCHRONISED, ids=range(len(UNSYNCHRONISED)))
def test_without_automatic_synchronisation(benches, body):
    for target, says in zip((A2, A950), UNSYNCHRONISED[body], strict=True):
        benches[target].run(body, [INPUT], INPUT.copy())
        with pytest.raises(HFusionError, match=says) if says else nullcontext():
            benches[target].run(body, [INPUT], INPUT.copy(), auto_sync=False)


def test_a_fault_gives_the_line_and_the_core(benches):
    body = RACES["DataCopy", "reads byte 0 of 'out'"]
    line = benches[A2].numbers[body] + 2
    with pytest.raises(HFusionError, match=f"DataCopy at cases.cpp:{line} on core 1: "):
        benches[A2].run(body, [INPUT], INPUT.copy(), cores=2)
