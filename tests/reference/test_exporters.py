"""Loop nests and modules in the styles of torch-mlir, JAX and newer MLIR."""

import itertools

import numpy as np
import pytest
from support.programs_in_text import returning
from support.stages import assert_compiles_to, assert_refused, names_after, outputs

import hfusion_py as hf

f32, i32, i64, nan, inf = np.float32, np.int32, np.int64, np.nan, np.inf
M, V = "tensor<?x?xf32>", "tensor<?xf32>"
CLEANED = "hfusion-convert,hfusion-simplify"

# %x and %i are an element and its position, %b and %k the best so far; %v and %p are the new best.
ARG_BODIES = {
    "torch": """%v = arith.maximumf %x, %b; %c = arith.cmpf ogt, %x, %b;
        %p = arith.select %c, %i, %k""",
    "torch min": """%v = arith.minimumf %x, %b; %c = arith.cmpf olt, %x, %b;
        %p = arith.select %c, %i, %k""",
    "vendor": """%v = arith.maximumf %x, %b; %c = arith.cmpf ogt, %v, %b;
        %p = arith.select %c, %i, %k""",
    "plain": """%c = arith.cmpf ogt, %x, %b; %v = arith.select %c, %x, %b;
        %p = arith.select %c, %i, %k""",
    "jax": """%g = arith.cmpf ogt, %b, %x; %n = arith.cmpf une, %b, %b; %s = arith.ori %g, %n;
        %e = arith.cmpf oeq, %b, %x; %l = arith.cmpi slt, %k, %i; %t = arith.andi %e, %l;
        %c = arith.ori %s, %t; %v = arith.select %s, %b, %x; %p = arith.select %c, %k, %i""",
    "last": """%g = arith.cmpf oge, %x, %b; %n = arith.cmpf uno, %x, %x; %c = arith.ori %g, %n;
        %v = arith.select %c, %x, %b; %p = arith.select %c, %i, %k""",
    # This one takes the last of equals but no NaN, which no single arg-reduction does.
    "other": """%c = arith.cmpf oge, %x, %b; %v = arith.select %c, %x, %b;
        %p = arith.select %c, %i, %k""",
}


def arg_reduction(name, shape="?x?", returned=(0, 1)):
    def typed(line):
        is_index = "%p" in line or "cmpi" in line
        return (
            f"{line} : {'i64' if is_index else 'i1' if 'ori' in line or 'andi' in line else 'f32'}"
        )

    rows = shape.partition("x")[0]
    types = f"tensor<{rows}xf32>", f"tensor<{rows}xi64>"
    steps, wanted = "\n".join(map(typed, ARG_BODIES[name].split(";"))), [types[n] for n in returned]
    return f"""func.func @f(%a: tensor<{shape}xf32>, %vs: {types[0]}, %ps: {types[1]})
        -> ({", ".join(wanted)}) {{
      %r:2 = linalg.generic {{iterator_types = ["parallel", "reduction"], indexing_maps = [
          affine_map<(r, c) -> (r, c)>, affine_map<(r, c) -> (r)>, affine_map<(r, c) -> (r)>]}}
          ins(%a : tensor<{shape}xf32>) outs(%vs, %ps : {types[0]}, {types[1]}) {{
        ^bb0(%x: f32, %b: f32, %k: i64):
          %column = linalg.index 1 : index
          %i = arith.index_cast %column : index to i64
          {steps}
          linalg.yield %v, %p : f32, i64
      }} -> ({types[0]}, {types[1]})
      return {", ".join(f"%r#{n}" for n in returned)} : {", ".join(wanted)}
    }}"""


@pytest.mark.parametrize("name", ARG_BODIES)
def test_an_arg_reduction_keeps_its_meaning_on_every_order(name):
    """The reference runs the body step by step, so it knows nothing of what convert finds."""
    values = [-inf, -0.0, 0.0, 1, inf, nan]
    cases = f32(list(itertools.product(*[values] * 4, [-1, 0, 1, 9])))
    args, text = [cases[:, :3], cases[:, 3], cases[:, 4].astype(i64)], arg_reduction(name)
    assert_compiles_to(text, args, outputs(hf.parse(text), *args))
    assert_compiles_to(text, [args[0][:, :0], *args[1:]], args[1:])
    assert ("hfusion.reduce_with_index" in names_after(CLEANED, text)) == (name != "other")


@pytest.mark.parametrize("name", ["torch", "jax", "plain"])
def test_an_arg_max_is_one_kernel(name):
    text, x = arg_reduction(name, "3x5000", [1]), np.random.default_rng(0).random((3, 5000), f32)
    assert (hf.compile(text)(x, np.full(3, -inf, f32), np.zeros(3, i64)) == x.argmax(1)).all()
    assert names_after(CLEANED, text).count("hfusion.reduce_with_index") == 1
    assert names_after("lower-to-cpu", text).count("vec.launch") == 1


def test_an_unused_index_is_dropped():
    names = names_after(CLEANED, arg_reduction("torch", "3x5000", [0]))
    assert names == ["linalg.reduce", "func.return"]


def lookup(steps, ins="", table=M):
    """A generic over the rows %i and columns %j of %o, which reads %t at the indices of `steps`."""
    ids = f"ins(%ids : {ins})" if ins else ""
    ids_map = f"affine_map<(i, j) -> ({'i, j' if ins.count('x') == 2 else 'i'})>, " if ins else ""
    body = f"""%c0 = arith.constant 0 : index  %c1 = arith.constant 1 : index
      %rows = tensor.dim %t, %c0 : {table}  %last = arith.subi %rows, %c1 : index
      %r = linalg.generic {{indexing_maps = [{ids_map}affine_map<(i, j) -> (i, j)>],
          iterator_types = ["parallel", "parallel"]}} {ids} outs(%o : {M}) {{
        ^bb0({"%id: i32, " * bool(ins)}%unused: f32):
          %i = linalg.index 0 : index  %j = linalg.index 1 : index
          {"%n = arith.index_cast %id : i32 to index" * bool(ins)}
          {steps} : {table}
          linalg.yield %v : f32
      }} -> {M}"""
    return returning(f"%t: {table}, %o: {M}" + f", %ids: {ins}" * bool(ins), body, M)


TABLE = np.arange(12, dtype=f32).reshape(3, 4)
BROADCAST = """%one = arith.cmpi eq, %rows, %c1 : index
  %k = arith.select %one, %c0, %i : index  %v = tensor.extract %t[%k, %j]"""


@pytest.mark.parametrize(
    ("steps", "table", "expected"),
    [
        ("%k = arith.subi %last, %i : index  %v = tensor.extract %t[%k, %j]", TABLE, TABLE[::-1]),
        ("%v = tensor.extract %t[%j, %i]", TABLE, TABLE.T),
        ("%v = tensor.extract %t[%c1, %i]", TABLE, np.tile(TABLE[1:2].T, 2)),
        (
            "%k = affine.apply affine_map<(j) -> (2 * j + 1)>(%j)  %v = tensor.extract %t[%i, %k]",
            TABLE,
            TABLE[:, 1::2],
        ),
        (BROADCAST, TABLE, TABLE),
        (BROADCAST, TABLE[:1], TABLE[[0, 0]]),
    ],
)
def test_a_read_at_linear_indices_is_a_view(steps, table, expected):
    text = lookup(steps)
    assert_compiles_to(text, [table, np.zeros_like(expected)], [expected])
    assert "hfusion.gather" not in names_after(CLEANED, text)
    assert_refused(text, [table, np.zeros((5, 5), f32)], 9 + (steps is BROADCAST), "out of bounds")


IDS = i32([[2, 0, 2, 1], [0, 0, 1, 2], [1, 2, 2, 0]])


@pytest.mark.parametrize(
    ("steps", "ids", "expected"),
    [
        ("%v = tensor.extract %t[%n, %j]", IDS[0], TABLE[IDS[0]]),
        ("%v = tensor.extract %t[%i, %n]", IDS, np.take_along_axis(TABLE, IDS, 1)),
        ("%v = tensor.extract %t[%n, %n]", IDS, TABLE[IDS, IDS]),
        ("%v = tensor.extract %t[%j, %n]", IDS[0], TABLE.T[IDS[0]]),
    ],
)
def test_a_read_at_given_indices_is_a_gather(steps, ids, expected):
    text, out = lookup(steps, f"tensor<{'?x' * ids.ndim}i32>"), np.zeros_like(expected)
    assert_compiles_to(text, [TABLE, out, ids], [expected])
    for bad in -1, 4:
        assert_refused(text, [TABLE, out, np.where(ids == 1, i32(bad), ids)], 9, "out of bounds")


def test_a_diagonal_and_a_read_that_follows_every_loop():
    text = lookup("%v = tensor.extract %t[%j, %j]")
    assert_compiles_to(text, [TABLE, TABLE[:2, :3]], [f32([[0, 5, 10]] * 2)])
    cube = np.arange(36, dtype=f32).reshape(3, 4, 3)
    text = lookup("%v = tensor.extract %t[%i, %j, %n]", "tensor<?x?xi32>", "tensor<?x?x?xf32>")
    assert_compiles_to(
        text, [cube, TABLE, IDS], [np.take_along_axis(cube, IDS[..., None], 2)[..., 0]]
    )


def test_assertions_in_a_body():
    steps = """%low = arith.cmpi sge, %n, %c0 : index  cf.assert %low, "negative"
      %high = arith.cmpi slt, %n, %{} : index  cf.assert %high, "too large"
      %v = tensor.extract %t[%n, %j]"""
    bounds, stricter = (lookup(steps.format(n), "tensor<?xi32>") for n in ("rows", "last"))
    args = [TABLE, np.zeros((2, 4), f32), i32([2, 0])]
    assert_compiles_to(bounds, args, [TABLE[[2, 0]]])
    assert "cf.assert" not in names_after(CLEANED, bounds)
    assert_refused(stricter, args, 10, "too large")
    assert (hf.compile(stricter)(*args[:2], i32([1, 0])) == TABLE[[1, 0]]).all()
    for text, ids in (bounds, [3, 0]), (bounds, [0, -1]), (stricter, [2, 0]):
        with pytest.raises(hf.HFusionError):
            hf.compile(text)(*args[:2], i32(ids))


def test_a_reversal_in_an_indexing_map():
    body = f"""%r = linalg.generic {{iterator_types = ["parallel"], indexing_maps = [
        affine_map<(i) -> (3 - i)>, affine_map<(i) -> (i)>]}} ins(%x : {V}) outs(%x : {V}) {{
      ^bb0(%a: f32, %b: f32):
        linalg.yield %a : f32
      }} -> {V}"""
    text = returning(f"%x: {V}", body, V)
    assert_compiles_to(text, [TABLE[1]], [TABLE[1, ::-1]])
    assert "hfusion.gather" not in names_after(CLEANED, text)


def test_the_gather_iterator():
    body = f"""%r = linalg.generic {{iterator_types = ["parallel", "parallel", "gather"],
        indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (i, j)>,
          affine_map<(i, j, k) -> (i, j)>]}} ins(%x, %n : {M}, tensor<?x?xi32>) outs(%o : {M}) {{
      ^bb0(%a: f32, %index: i32, %old: f32):
        %k = linalg.index 2 : index
        %here = arith.index_cast %k : index to i32
        %found = arith.cmpi eq, %here, %index : i32
        %new = arith.select %found, %a, %old : f32
        linalg.yield %new : f32
      }} -> {M}"""
    text = returning(f"%x: {M}, %n: tensor<?x?xi32>, %o: {M}", body, M)
    args = [TABLE[:2], i32([[3, -1], [4, 0]]), f32([[-1, -2], [-3, -4]])]
    assert_compiles_to(text, args, [f32([[3, -2], [-3, 4]])])
    assert_refused(text, [TABLE, *args[1:]], 2, "sizes disagree")


def weights(type, blob):
    text = returning("", f"%r = arith.constant dense_resource<w.0> : {type}", type)
    resources = f'other: "0x04000000", w.0: "{blob}"'
    return text + "\n{-# dialect_resources: { builtin: { " + resources + " } } #-}"


def test_resources():
    assert_compiles_to(weights("tensor<2xf32>", "0x040000000000803F000000C0"), [], [f32([1, -2])])
    assert_compiles_to(weights("tensor<3xi1>", "0x01000000010001"), [], [np.array([1, 0, 1], bool)])
    with pytest.raises(hf.HFusionError, match=r":2:.*has 4 bytes"):
        hf.parse(weights("tensor<2xf32>", "0x040000000000803F"))
    with pytest.raises(hf.HFusionError, match=r":2:.*no resource '__elided__'"):
        hf.parse(weights("tensor<f32>", "0x").replace("<w.0>", "<__elided__>"))


def test_globals():
    top = """ml_program.global private mutable @seed(dense<0> : tensor<i64>) : tensor<i64>
      ml_program.global private @gain(dense<[2.0, 3.0]> : tensor<2xf32>) : tensor<2xf32>
      memref.global "private" constant @bias : memref<2xf32> = dense<[0.5, 1.0]>"""
    body = """%gain = ml_program.global_load_const @gain : tensor<2xf32>
      %memory = memref.get_global @bias : memref<2xf32>
      %bias = bufferization.to_tensor %memory : memref<2xf32> to tensor<2xf32>
      %r = math.fma %x, %gain, %bias : tensor<2xf32>"""
    text = top + returning("%x: tensor<2xf32>", body, "tensor<2xf32>")
    for backend in "numpy", "reference":
        assert_compiles_to(text, [f32([1, 2])], [f32([2.5, 7])], backend=backend)
    seeded = top + returning("", "%r = ml_program.global_load @seed : tensor<i64>", "tensor<i64>")
    with pytest.raises(hf.HFusionError, match=r":4:.*@seed is no constant"):
        hf.compile(seeded)


BOTH = f"ins(%x, %y : {M}, {V}) outs(%x : {M})"
MAPS = "affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (j)>, affine_map<(i, j) -> (i, j)>"


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        (f"linalg.elementwise <negf> ins(%x : {M}) outs(%x : {M}) -> {M}", -TABLE),
        (
            f"linalg.elementwise kind=#linalg.elementwise_kind<sub> indexing_maps=[{MAPS}] {BOTH}",
            TABLE - TABLE[1],
        ),
        (
            f""""linalg.elementwise"(%x, %x, %x) <{{kind = #linalg.elementwise_kind<mul>}}> ({{}})
                : ({M}, {M}, {M}) -> {M}""",
            TABLE**2,
        ),
        (f"linalg.map {{ math.absf }} ins(%x : {M}) outs(%x : {M})", TABLE),
        (
            f"""linalg.map ins(%x : {M}) outs(%x : {M}) (%a: f32, %old: f32) {{
                %s = arith.addf %a, %old : f32  linalg.yield %s : f32 }}""",
            TABLE * 2,
        ),
        (
            f"""linalg.map ins(%x : {M}) outs(%x : {M}) (%a: f32, %old: f32) {{
                %n = arith.fptosi %a : f32 to i32  %one = arith.divui %n, %n exact : i32
                %low, %high = arith.mulsi_extended %n, %n : i32
                %short = arith.trunci %low overflow<nsw, nuw> : i32 to i16
                %s = arith.uitofp %short nneg : i16 to f32  linalg.yield %s : f32 }}""",
            TABLE**2,
        ),
    ],
)
def test_newer_spellings(op, expected):
    text = returning(f"%x: {M}, %y: {V}", f"%r = {op}", M)
    assert_compiles_to(text, [TABLE, TABLE[1]], [expected])
    printed = hf.to_text(hf.parse(text))
    assert not any(word in printed for word in ("elementwise", "exact", "nneg", "overflow"))


DIALECTS = ["tm_tensor", "iree_linalg_ext"]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_an_exported_scan(dialect):
    body = f"""%s:2 = {dialect}.scan dimension(0) inclusive(true)
        ins(%x : {M}) outs(%x, %y : {M}, {V}) {{
      ^bb0(%a: f32, %b: f32):
        %c = arith.addf %a, %b : f32
        {dialect}.yield %c : f32
      }} -> {M}, {V}
      %r = math.absf %s#0 : {M}"""
    text = returning(f"%x: {M}, %y: {V}", body, M)
    assert_compiles_to(text, [TABLE, TABLE[0]], [TABLE.cumsum(0)])
    for right, wrong in ("addf", "subf"), ("true", "false"):
        with pytest.raises(hf.HFusionError, match=r":2:.*supported only"):
            hf.parse(text.replace(right, wrong))


@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize(
    ("test", "key"),
    [
        ("%c = arith.cmpf ole, %a, %b : f32", np.positive),
        ("%c = arith.cmpf olt, %b, %a : f32", np.negative),
        (
            "%p = math.absf %a : f32  %q = math.absf %b : f32  %c = arith.cmpf ogt, %q, %p : f32",
            abs,
        ),
    ],
)
def test_an_exported_sort(test, key, dim):
    body = f"""%r:2 = tm_tensor.sort dimension({dim}) outs(%x, %y : {M}, {M}) {{
      ^bb0(%a: f32, %b: f32, %u: f32, %v: f32):
        {test}
        tm_tensor.yield %c : i1
      }} -> {M}, {M}"""
    text, x = returning(f"%x: {M}, %y: {M}", body, M, M), TABLE * 7 % 5 - 2
    order = np.argsort(key(x), dim, kind="stable")
    assert_compiles_to(
        text, [x, TABLE], [np.take_along_axis(one, order, dim) for one in (x, TABLE)]
    )
    with pytest.raises(hf.HFusionError, match=r":2:.*supported only"):
        hf.parse(
            text.replace(", %b : f32", ", %v : f32")
            .replace("%b, %a", "%u, %a")
            .replace("absf %b", "exp %b")
        )


@pytest.mark.parametrize(
    ("head", "updates", "indices"),
    [
        ("tm_tensor.scatter {dimension_map = array<i64: 0>}", TABLE[:, None], [[2], [0], [2]]),
        ("iree_linalg_ext.scatter dimension_map = [0]", TABLE, [[2], [0], [2]]),
        ("iree_linalg_ext.scatter dimension_map = [0, 1]", TABLE[2, 1:], [[2, 3], [0, 1], [2, 3]]),
    ],
)
def test_an_exported_scatter(head, updates, indices):
    indices, expected = i32(indices), TABLE.copy()
    types = (
        f"tensor<{'?x1x?' if updates.ndim == 3 else 'x'.join('?' * updates.ndim)}xf32>",
        f"tensor<?x{indices.shape[1]}xi32>",
    )
    body = f"""%r = {head} unique_indices(false)
        ins(%u, %i : {types[0]}, {types[1]}) outs(%x : {M}) {{
      ^bb0(%new: f32, %old: f32):
        %c = arith.addf %old, %new : f32
        {head.partition(".")[0]}.yield %c : f32
      }} -> {M}"""
    text = returning(f"%x: {M}, %u: {types[0]}, %i: {types[1]}", body, M)
    np.add.at(expected, tuple(indices.T), updates.squeeze())
    assert_compiles_to(text, [TABLE, updates, indices], [expected])
    assert_refused(text, [TABLE, updates, indices + 1], 2, "out of bounds")
