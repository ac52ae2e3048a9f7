"""The atomics, the loads and stores by address, print and assert, against Python loops."""

import numpy as np
import pytest
from support.programs_in_text import returning
from support.stages import assert_compiles_to, assert_refused

import hfusion_py as hf

f32, i32, nan = np.float32, np.int32, np.nan
T, M, P, B = "tensor<?xf32>", "memref<?xf32>", "tensor<?xi32>", "tensor<?xi1>"
OLD, NEW, MASK = f32([1, 2, nan, 0]), f32([5, -6, 7, 8]), np.array([True, False, True, False])


@pytest.mark.parametrize(
    ("op", "after"),
    [
        (f"xchg ins(%x : {T}) outs(%d : {M}) mask(%m : {B})", [5, 2, 7, 0]),
        (f"cas ins(%e, %x : {T}, {T}) outs(%d : {M})", [5, 2, nan, 8]),
        (f"rmw ins(%x : {T}) outs(%d : {M}) atomic_kind = <max>", [5, 2, nan, 8]),
    ],
)
def test_an_atomic_gives_the_old_contents(op, after):
    text = returning(f"%d: {M}, %x: {T}, %e: {T}, %m: {B}", f"%r = hfusion.atomic_{op} -> {T}", T)
    args = [OLD, NEW, f32([1, 3, nan, -0.0]), MASK]
    assert_compiles_to(text, args, [OLD, f32(after)])
    assert_refused(text, [OLD, NEW[:3], *args[2:]], 2, "sizes disagree")


def test_only_memory_receives_what_an_exchange_took():
    body = f"""%t = bufferization.to_tensor %x : {M}
      %same = bufferization.to_memref %t : {M}
      hfusion.atomic_xchg ins(%same : {M}) outs(%d : {M}) mask(%m : {B})
      %copy = bufferization.to_buffer %y : {T} to {M}
      hfusion.atomic_xchg ins(%copy : {M}) outs(%e : {M})
      %r = arith.addf %y, %t : {T}"""
    text = returning(f"%d: {M}, %x: {M}, %m: {B}, %y: {T}, %e: {M}", body, T)
    expected = [2 * NEW, f32([5, 2, 7, 0]), f32([1, -6, nan, 8]), NEW]
    for backend in "numpy", "reference":
        assert_compiles_to(text, [OLD, NEW, MASK, NEW, OLD], expected, backend=backend)


def test_a_tensor_is_no_memory():
    with pytest.raises(hf.HFusionError, match="outs must be a memref"):
        hf.parse(returning(f"%x: {T}", f"hfusion.atomic_xchg ins(%x : {T}) outs(%x : {T})"))


BASE, GRID = np.arange(10, 16, dtype=f32).reshape(2, 3), "memref<?x?xf32>"
ARGUMENTS = f"%b: {GRID}, %i: {P}, %m: {B}, %x: {T}, %n: i64"


@pytest.mark.parametrize(
    "op",
    [
        f"gather_load ins(%b : {GRID}, %i : {P}, %n : i64, %m : {B}, %x : {T})",
        f"indirect_load ins(%b : {GRID}, %i : {P}, %m : {B}, %x : {T})",
    ],
)
def test_a_load_never_looks_at_a_masked_index(op):
    text = returning(ARGUMENTS, f"%r = hfusion.{op} outs(%x : {T}) -> {T}", T)
    args = [BASE, i32([4, 99, 0, -1]), MASK, NEW, np.int64(1)]
    assert_compiles_to(text, args, [f32([14, -6, 10, 8]), BASE])
    assert_refused(text, [BASE, i32([4, 0, -1, 0]), *args[2:]], 2, "index -1 is out of bounds")


@pytest.mark.parametrize(
    "op",
    [
        f"scatter_store ins(%i : {P}, %x : {T}, %n : i64, %m : {B})",
        f"indirect_store ins(%x : {T}, %i : {P}, %m : {B})",
    ],
)
def test_the_last_store_wins_and_a_bad_one_writes_nothing(op):
    text = returning(ARGUMENTS, f"hfusion.{op} outs(%b : {GRID})")
    args = [BASE, i32([4, 99, 4, 4]), MASK, NEW, np.int64(1)]
    assert_compiles_to(text, args, [f32([[10, 11, 12], [13, 7, 15]])])
    bad = [BASE.copy(), i32([0, 0, 6, 0]), *args[2:]]
    assert_refused(text, bad, 2, "index 6 is out of bounds")
    with pytest.raises(hf.HFusionError, match=r":2:.*out of bounds"):
        hf.compile(text)(*bad)
    assert (bad[0] == BASE).all()


TILE, INDICES = "tensor<4x3xf32>", "tensor<4x3xi32>"
STRIDES, ENDS, STARTS = (f"[%{name}0, %{name}1 : i32, i32]" for name in "tes")
TILE_OPS = {
    "gatherT": f"""%r = hfusion.gatherT ins(%b : {M}, %i : {INDICES}, %k : i32, %d : i32,
        {STRIDES}, {ENDS}, {STARTS}) outs(%x : {TILE}) -> {TILE}""",
    "embedding": f"""%r = hfusion.embedding_gather ins(%b : {M}, %j : {P}, %k : i32,
        {STARTS}, {ENDS}) outs(%x : {TILE}) -> {TILE}""",
    "scatterT": f"""hfusion.scatterT ins(%b : {M}, %x : {TILE}, %i : {INDICES}, %k : i32, %d : i32,
        {STRIDES}, {ENDS}, {STARTS})""",
    "index_put": f"""hfusion.index_put ins(%b : {M}, %j : {P}, %x : {TILE}, %d : i32, %k : i32,
        {ENDS}, {STARTS}, {STRIDES})""",
}


@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("name", TILE_OPS)
def test_tile_ops(name, dim):
    scalars = ", ".join(f"%{one}: i32" for one in ("k", "t0", "t1", "e0", "e1", "s0", "s1"))
    is_load = TILE_OPS[name].startswith("%r")
    text = returning(
        f"%b: {M}, %i: {INDICES}, %j: {P}, %x: {TILE}, {scalars}",
        f"%d = arith.constant {dim} : i32\n{TILE_OPS[name]}",
        *[TILE] * is_load,
    )
    rng, bound, strides, ends, starts = np.random.default_rng(dim), 5, (7, 1), (4, 4), (1, 2)
    along = dim if name == "index_put" else 0
    i, j = rng.integers(-7, 7, (4, 3), i32), i32([-1, 5, 2, 0])[: 4 - along]
    base, x = np.arange(40, dtype=f32), -rng.random((4, 3), f32)
    tile, memory = x.copy(), base.copy()
    for p in np.ndindex(4, 3):
        place, k = np.add(starts, p), i[p] if name.endswith("T") else j[p[along]]
        k += bound * (k < 0)
        if 0 <= k < bound and (place < ends).all():
            row_start, place[dim] = k * ends[1] + place[1], k
            address = row_start if name == "embedding" else place @ strides
            tile[p], memory[address] = base[address], memory[address] if is_load else x[p]
    args = [base, i, j, x, *i32([bound, *strides, *ends, *starts])]
    assert_compiles_to(text, args, [tile, base] if is_load else [memory])
    assert_refused(text, [base[:3], *args[1:]], 3, "out of bounds")


@pytest.mark.parametrize("backend", ["reference", "numpy"])
def test_print_and_assert_act_in_order_in_every_call(backend, capsys):
    body = f"""%one = arith.constant 1.0 : f32
      hfusion.print "one: " {{hex = true}} %one : f32
      hfusion.barrier
      %twice = arith.addi %x, %x : {P}
      hfusion.assert "has a zero" %twice : {P}
      hfusion.print "twice: " {{hex = false}} %twice : {P}"""
    program = hf.compile(returning(f"%x: {P}", body), backend=backend)
    program(i32([1, 2]))
    with pytest.raises(hf.HFusionError, match=r":6:.*has a zero"):
        program(i32([1, 0]))
    assert capsys.readouterr().out == "one: 0x3f800000\ntwice: [2 4]\none: 0x3f800000\n"


def test_explain_takes_an_atomic_on_a_view():
    view = "memref<2x2xf32, strided<[2, 1]>>"
    body = f"""%v = memref.reinterpret_cast %d to offset: [0], sizes: [2, 2], strides: [2, 1]
        : {M} to {view}
      hfusion.atomic_xchg ins(%x : tensor<2x2xf32>) outs(%v : {view})"""
    report = hf.explain(returning(f"%d: {M}, %x: tensor<2x2xf32>", body)).to_dict()
    assert "hfusion.atomic_xchg" in report["host_ops"]


@pytest.mark.parametrize("backend", ["reference", "numpy", "native"])
def test_stride_load_and_store(backend):
    lists = "strides([%one, %step : i64, i64]) numels([%rows, %two : i64, i64])"
    text = f"""func.func @f(%in: memref<?xi32>, %out: memref<12xi32>, %step: i64, %rows: i64)
        -> tensor<3x3xi32> {{
      %one = arith.constant 1 : i64
      %two = arith.constant 2 : i64
      %pad = arith.constant -1 : i32
      %e = tensor.empty() : tensor<3x3xi32>
      %t = hfusion.stride_load ins(%in : memref<?xi32>) outs(%e : tensor<3x3xi32>)
          offset(%two : i64) other(%pad : i32) {lists} -> tensor<3x3xi32>
      hfusion.stride_store ins(%t : tensor<3x3xi32>) outs(%out : memref<12xi32>)
          offset(%one : i64) {lists}
      return %t : tensor<3x3xi32>
    }}"""
    program = hf.compile(hf.to_text(hf.parse(text)), backend=backend)
    source, out = np.arange(8, dtype=np.int32), np.zeros(12, np.int32)
    assert program(source, out, 4, 2).tolist() == [[2, 6, -1], [3, 7, -1], [-1, -1, -1]]
    assert out.tolist() == [0, 2, 3, 0, 0, 6, 7, 0, 0, 0, 0, 0]
    with pytest.raises(hf.HFusionError, match="out of bounds"):
        program(source, out, 4, 3)
