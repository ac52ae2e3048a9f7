"""Loop nests against plain Python loops, before and after convert."""

import itertools
import random

import numpy as np
import pytest
from support.stages import assert_gives, assert_refused

f16, f32, i32 = np.float16, np.float32, np.int32

# On i64, so that order cannot matter. %x and %y are inputs, %i an index, %a the accumulator.
BODIES = {
    "sum": (["%t = arith.muli %x, %y", "%r = arith.addi %t, %a"], lambda x, y, i, a: x * y + a),
    "max": (
        ["%t = arith.addi %x, %i", "%r = arith.maxsi %a, %t"],
        lambda x, y, i, a: max(a, x + i),
    ),
    "index": (["%r = arith.xori %a, %i"], lambda x, y, i, a: a ^ i),
    "last": (["%r = arith.subi %y, %i"], lambda x, y, i, a: y - i),
    "ordered": (["%r = arith.subi %x, %a"], lambda x, y, i, a: x - a),
    "select": (
        ["%c = arith.cmpi slt, %x, %a", "%r = arith.select %c, %x, %a"],
        lambda x, y, i, a: min(x, a),
    ),
}


def random_operand(rng, sizes, loops):
    """An indexing map, as loops and constant indices, and a shape for it."""
    places = [f"d{loop}" for loop in rng.sample(loops, len(loops))]
    shape = [sizes[int(place[1])] for place in places]
    if rng.random() < 0.3:
        at, extent = rng.randint(0, len(places)), rng.choice([1, 1, 3])
        places.insert(at, str(rng.randrange(extent)))
        shape.insert(at, extent)
    return places, shape


@pytest.mark.parametrize("seed", range(150))
def test_random_generic(seed):
    rng = random.Random(seed)
    name = rng.choice(list(BODIES))
    body, step = BODIES[name]
    loops = list(range(rng.randint(1, 3)))
    sizes = [rng.choice([0, 1, 2, 3, 3, 4]) for _ in loops]
    some, kept = (rng.sample(loops, rng.randint(0, len(loops))) for _ in range(2))
    maps, shapes = zip(*(random_operand(rng, sizes, s) for s in (loops, some, kept)), strict=True)
    arrays = [np.random.default_rng(seed).integers(-9, 9, shape) for shape in shapes]
    static = name in ("last", "ordered") or rng.random() < 0.3
    x, y, out = (
        "tensor<" + "".join(f"{n}x" if static or rng.random() < 0.3 else "?x" for n in s) + "i64>"
        for s in shapes
    )
    dims, counted = ", ".join(f"d{loop}" for loop in loops), rng.choice(loops)
    text = f"""func.func @f(%p: {x}, %q: {y}, %o: {out}) -> {out} {{
      %0 = linalg.generic {{
        indexing_maps = [{", ".join(f"affine_map<({dims}) -> ({', '.join(m)})>" for m in maps)}],
        iterator_types = [{", ".join('"parallel"' if n in kept else '"reduction"' for n in loops)}]
      }} ins(%p, %q : {x}, {y}) outs(%o : {out}) {{
      ^bb0(%x: i64, %y: i64, %a: i64):
        %n = linalg.index {counted} : index
        %i = arith.index_cast %n : index to i64
        {" ".join(f"{line} : i64" for line in body)}
        linalg.yield %r : i64
      }} -> {out}
      return %0 : {out}
    }}"""
    expected = arrays[2].copy()
    for point in np.ndindex(*sizes):
        at = [tuple(point[int(p[1])] if p[0] == "d" else int(p) for p in m) for m in maps]
        expected[at[2]] = step(arrays[0][at[0]], arrays[1][at[1]], point[counted], expected[at[2]])
    assert_gives(text, arrays, [expected])

    # Any dynamic size that a second operand also gives is checked, used or not.
    for number, (places, type) in enumerate(zip(maps, (x, y, out), strict=True)):
        for axis, place in enumerate(places):
            shared = place[0] == "d" and sum(place in m for m in maps) > 1
            if shared and type[7:].split("x")[axis] == "?":
                longer = list(arrays)
                longer[number] = np.insert(arrays[number], 0, 1, axis)
                assert_refused(text, longer, 2, "sizes disagree")


def reduction(combiner, element, init="%e = tensor.empty() : tensor<2xT>"):
    return f"""func.func @f(%x: tensor<2x?xT>) -> tensor<2xT> {{
      {init}
      %0 = linalg.reduce {{ arith.{combiner} }} ins(%x : tensor<2x?xT>) outs(%e : tensor<2xT>)
        dimensions = [1]
      return %0 : tensor<2xT>
    }}""".replace("T", element)


def test_a_16_bit_sum_rounds_once_with_its_init():
    text = reduction("addf", "f16", "%e = arith.constant dense<[2048.0, 1.0]> : tensor<2xT>")
    x = np.array([[1, 1, 0], [2048, 1, 0]], f16)
    assert_gives(text, [x], [np.array([2050, 2050], f16)])


@pytest.mark.parametrize(
    ("combiner", "expected"),
    [("addi", [1, 1]), ("maxsi", [1, 1]), ("muli", [1, 0]), ("minsi", [1, 0]), ("xori", [0, 1])],
)
def test_reductions_of_i1(combiner, expected):
    x = np.array([[1, 1], [1, 0]], bool)
    assert_gives(reduction(combiner, "i1"), [x], [np.array(expected, bool)])


UNWRITTEN = {
    "empty": "%e = tensor.empty() : tensor<2xT>",
    "views": """%a = tensor.empty() : tensor<2x3xT>
        %b = tensor.collapse_shape %a [[0, 1]] : tensor<2x3xT> into tensor<6xT>
        %e = tensor.extract_slice %b[1] [2] [2] : tensor<6xT> to tensor<2xT>""",
    "alloc": """%a = memref.alloc() : memref<2xT>
        %e = bufferization.to_tensor %a : memref<2xT>""",
    "call": """%a = tensor.empty() : tensor<2xT>
        %e = call @same(%a) : (tensor<2xT>) -> tensor<2xT>""",
}
ZEROS = {
    "copy": """%a = tensor.empty() : tensor<2xT>
        %e = linalg.copy ins(%a : tensor<2xT>) outs(%a : tensor<2xT>) -> tensor<2xT>""",
    "transpose": """%a = tensor.empty() : tensor<2xT>
        %e = linalg.transpose ins(%a : tensor<2xT>) outs(%a : tensor<2xT>) permutation = [0]""",
    "copied alloc": """%a = memref.alloc() : memref<2xT>
        %b = memref.alloc() : memref<2xT>
        memref.copy %a, %b : memref<2xT> to memref<2xT>
        %e = bufferization.to_tensor %b : memref<2xT>""",
    "copy in a callee": """%a = tensor.empty() : tensor<2xT>
        %e = call @copy(%a) : (tensor<2xT>) -> tensor<2xT>""",
}
CALLEES = """
func.func private @same(%x: tensor<2xf32>) -> tensor<2xf32> { return %x : tensor<2xf32> }
func.func private @copy(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = hfusion.load ins(%x : tensor<2xf32>) outs(%x : tensor<2xf32>) -> tensor<2xf32>
  return %0 : tensor<2xf32>
}"""


@pytest.mark.parametrize("init", [*UNWRITTEN, *ZEROS])
def test_only_an_unwritten_init_starts_from_the_identity(init):
    text = reduction("maximumf", "f32", (UNWRITTEN | ZEROS)[init]) + CALLEES
    expected = [-1, 4] if init in UNWRITTEN else [0, 4]
    assert_gives(text, [np.array([[-1, -2], [3, 4]], f32)], [np.array(expected, f32)])


def test_an_empty_reduction_gives_the_identity():
    assert_gives(reduction("minimumf", "f32"), [np.zeros((2, 0), f32)], [np.full(2, np.inf, f32)])


def arg_extreme(better, tie, nan_wins, inits):
    nan_rule = """%xn = arith.cmpf uno, %x, %x : f32
        %an = arith.cmpf uno, %a, %a : f32
        %ao = arith.cmpf ord, %a, %a : f32
        %first_nan = arith.andi %xn, %ao : i1
        %both_nan = arith.andi %xn, %an : i1
        %beats = arith.ori %b, %first_nan : i1
        %ties = arith.ori %e, %both_nan : i1"""
    plain = "%beats = arith.andi %b, %b : i1  %ties = arith.andi %e, %e : i1"
    return f"""func.func @f(%v: tensor<?x?x?xf32>, %n: tensor<?x?x?xi32>, %v0: tensor<?xf32>,
        %n0: tensor<?xi32>) -> (tensor<?xf32>, tensor<?xi32>) {{
      %c0 = arith.constant 0 : index
      %rows = tensor.dim %v0, %c0 : tensor<?xf32>
      %ve = tensor.empty(%rows) : tensor<?xf32>
      %ne = tensor.empty(%rows) : tensor<?xi32>
      %0:2 = linalg.reduce ins(%v, %n : tensor<?x?x?xf32>, tensor<?x?x?xi32>)
          outs({inits} : tensor<?xf32>, tensor<?xi32>) dimensions = [0, 2]
        (%x: f32, %i: i32, %a: f32, %j: i32) {{
          %b = arith.cmpf {better}, %x, %a : f32
          %e = arith.cmpf oeq, %x, %a : f32
          {nan_rule if nan_wins else plain}
          %t = {f"arith.cmpi {tie}, %i, %j : i32" if len(tie) == 3 else f"arith.constant {tie}"}
          %won = arith.andi %ties, %t : i1
          %take = arith.ori %beats, %won : i1
          %r = arith.select %take, %x, %a : f32
          %k = arith.select %take, %i, %j : i32
          linalg.yield %r, %k : f32, i32
        }}
      return %0#0, %0#1 : tensor<?xf32>, tensor<?xi32>
    }}"""


BETTER = {"ogt": lambda x, a: x > a, "olt": lambda x, a: x < a}
TIES = {
    "slt": lambda i, j: i < j,
    "sge": lambda i, j: i >= j,
    "ult": lambda i, j: int(i) % 2**32 < int(j) % 2**32,
    "true": lambda i, j: True,
    "false": lambda i, j: False,
}


@pytest.mark.parametrize(
    ("better", "tie", "nan_wins"), list(itertools.product(BETTER, TIES, (0, 1)))
)
def test_arg_extremes_keep_ties_nans_and_zeros(better, tie, nan_wins):
    rng = np.random.default_rng(0)
    pool = np.array([-np.inf, np.inf, -1, 1, -0.0, -0.0, 0, 0, np.nan], f32)
    values, indices = rng.choice(pool, (2, 400, 2)), rng.integers(-1, 2, (2, 400, 2), i32)
    inits = rng.choice(pool, 400), rng.integers(-1, 2, 400, i32)
    best, at = (init.copy() for init in inits)
    for point in np.ndindex(*values.shape):
        row, x, i = point[1], values[point], indices[point]
        a, nan = best[row], nan_wins and np.isnan(x)
        beats, ties = BETTER[better](x, a) or (nan and a == a), x == a or (nan and a != a)
        if beats or (ties and TIES[tie](i, at[row])):
            best[row], at[row] = x, i
    text = arg_extreme(better, tie, nan_wins, "%v0, %n0")
    assert_gives(text, [values, indices, *inits], [best, at])
    assert_gives(text, [values[:0], indices[:0], *inits], inits)


def test_arg_max_into_empty_tensors_finds_negative_values():
    values = np.array([[[-3, -2, -2], [-np.inf] * 3]], f32)
    indices = np.array([[[4, 5, 6]] * 2], i32)
    args = [values, indices, np.zeros(2, f32), np.zeros(2, i32)]
    expected = [np.array([-2, -np.inf], f32), np.array([5, 4], i32)]
    assert_gives(arg_extreme("ogt", "slt", True, "%ve, %ne"), args, expected)


def test_a_variadic_reduction_splits_and_still_checks_its_sizes():
    text = """func.func @f(%x: tensor<?xf32>, %y: tensor<?xi32>) -> (tensor<f32>, tensor<i32>) {
      %e = tensor.empty() : tensor<f32>
      %g = tensor.empty() : tensor<i32>
      %0:2 = linalg.reduce ins(%x, %y : tensor<?xf32>, tensor<?xi32>)
          outs(%e, %g : tensor<f32>, tensor<i32>) dimensions = [0]
        (%p: f32, %q: i32, %a: f32, %b: i32) {
          %s = arith.addf %p, %a : f32
          %t = arith.muli %q, %b : i32
          linalg.yield %s, %t : f32, i32
        }
      return %0#0, %0#1 : tensor<f32>, tensor<i32>
    }"""
    x, y = np.array([1, 2], f32), np.array([3, 4, 5], i32)
    assert_gives(text, [x, y[:2]], [f32(3), i32(12)])
    assert_refused(text, [x, y], 4, "both 2 and 3")


def test_a_long_reduction_in_order_stays():
    text = reduction("subf", "f32")
    assert_gives(text, [np.ones((2, 3), f32)], [np.full(2, -3, f32)], stays=["linalg.reduce"])


def test_a_sliding_window_is_a_gather():
    text = """func.func @f(%x: tensor<?xi32>, %w: tensor<2xi32>, %o: tensor<3xi32>
    ) -> tensor<3xi32> {
      %0 = linalg.generic {iterator_types = ["parallel", "reduction"], indexing_maps = [
          affine_map<(i, k) -> (i + k)>, affine_map<(i, k) -> (k)>, affine_map<(i, k) -> (i)>]}
          ins(%x, %w : tensor<?xi32>, tensor<2xi32>) outs(%o : tensor<3xi32>) {
        ^bb0(%p: i32, %q: i32, %a: i32):
          %t = arith.muli %p, %q : i32
          %r = arith.addi %a, %t : i32
          linalg.yield %r : i32
      } -> tensor<3xi32>
      return %0 : tensor<3xi32>
    }"""
    x, w, o = np.arange(4, dtype=i32), np.array([1, 10], i32), np.zeros(3, i32)
    assert_gives(text, [x, w, o], [np.array([10, 21, 32], i32)])
    assert_refused(text, [x[:3], w, o], 3, "index 3 is out of bounds")


def test_a_lookup_in_a_body_is_a_gather():
    text = """func.func @f(%t: tensor<3xf32>, %n: tensor<2xindex>) -> tensor<2xf32> {
      %e = tensor.empty() : tensor<2xf32>
      %0 = linalg.map ins(%n : tensor<2xindex>) outs(%e : tensor<2xf32>) (%i: index) {
        %v = tensor.extract %t[%i] : tensor<3xf32>
        linalg.yield %v : f32
      }
      return %0 : tensor<2xf32>
    }"""
    table = np.array([5, 6, 7], f32)
    assert_gives(text, [table, [2, 0]], [table[[2, 0]]])
    assert_refused(text, [table, [2, -1]], 4, "index -1 is out of bounds")


def test_calls_and_affine_maps_in_a_body():
    text = """func.func @f(%n: tensor<4xindex>, %s: index) -> tensor<4xindex> {
      %0 = linalg.map ins(%n : tensor<4xindex>) outs(%n : tensor<4xindex>) (%i: index) {
        %v = func.call @wrap(%i, %s) : (index, index) -> index
        linalg.yield %v : index
      }
      return %0 : tensor<4xindex>
    }
    func.func private @wrap(%i: index, %s: index) -> index {
      %t = affine.min affine_map<()[s] -> (s ceildiv 2, 100)>()[%s]
      %0 = affine.apply affine_map<(i)[s] -> (i mod 3 + s)>(%i)[%t]
      return %0 : index
    }"""
    assert_gives(text, [[-4, -1, 0, 5], 19], [np.array([12, 12, 10, 12])])
