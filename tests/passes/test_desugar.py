"""What `hfusion-desugar` rewrites, against Python and numpy: the reference runs the pass too."""

from random import Random

import numpy as np
import pytest

import hfusion_py as hf

BACKENDS = ("reference", "numpy", "native")


def programs(text):
    """On each backend, after a trip through both printed forms."""
    custom = hf.to_text(hf.parse(text))
    assert hf.to_text(hf.parse(hf.to_text(hf.parse(custom), generic=True))) == custom
    return [hf.compile(custom, backend=backend) for backend in BACKENDS]


def random_graph(random):
    """Any graph, irreducible ones too. Each block burns fuel, and leaves once it has none."""
    count = random.randint(1, 5)
    edges = [(random.randrange(count), random.randrange(count)) for _ in range(count)]
    blocks = [
        f"""^b{n}(%x{n}: i32, %fuel{n}: i32):
          %k{n} = arith.constant {2 * n + 3} : i32
          %y{n} = arith.muli %x{n}, %k{n} : i32
          %left{n} = arith.subi %fuel{n}, %one : i32
          %stop{n} = arith.cmpi slt, %fuel{n}, %one : i32
          cf.cond_br %stop{n}, ^exit{n}, ^on{n}"""
        for n in range(count)
    ]
    for n, (a, b) in enumerate(edges):
        blocks += [
            f"^exit{n}: return %y{n} : i32",
            f"""^on{n}:
              %z{n} = arith.shrui %y{n}, %one : i32
              %odd{n} = arith.trunci %z{n} : i32 to i1
              cf.cond_br %odd{n}, ^b{a}(%y{n}, %left{n} : i32, i32),
                  ^b{b}(%z{n}, %left{n} : i32, i32)""",
        ]
    random.shuffle(blocks)
    text = f"""func.func @f(%x: i32, %fuel: i32) -> i32 {{
      %one = arith.constant 1 : i32
      cf.br ^b0(%x, %fuel : i32, i32)
      {" ".join(blocks)} }}"""

    def oracle(x, fuel, n=0):
        y = x * (2 * n + 3) % 2**32
        if fuel < 1:
            return y
        return oracle(y, fuel - 1, edges[n][0]) if y & 2 else oracle(y >> 1, fuel - 1, edges[n][1])

    return text, oracle


@pytest.mark.parametrize("seed", range(12))
def test_branches_of_any_graph(seed):
    text, oracle = random_graph(Random(seed))
    for program in programs(text):
        for x, fuel in ((5, 0), (7, 1), (12345, 4), (99, 11)):
            assert int(program(x, fuel)) % 2**32 == oracle(x, fuel), text


def test_a_loop_of_branches_over_views_of_memory():
    text = """func.func @f(%m: memref<?x2xf32>) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %n = memref.dim %m, %c0 : memref<?x2xf32>
      cf.br ^head(%c0 : index)
    ^head(%i: index):
      %more = arith.cmpi slt, %i, %n : index
      cf.cond_br %more, ^view, ^done
    ^view:
      %row = memref.subview %m[%i, 0] [1, 2] [1, 1]
          : memref<?x2xf32> to memref<2xf32, strided<[1], offset: ?>>
      cf.br ^body
    ^body:
      %v = memref.load %row[%c0] : memref<2xf32, strided<[1], offset: ?>>
      memref.store %v, %row[%c1] : memref<2xf32, strided<[1], offset: ?>>
      %next = arith.addi %i, %c1 : index
      cf.br ^head(%next : index)
    ^done:
      return
    }"""
    for program in programs(text):
        program(array := np.arange(6, dtype=np.float32).reshape(3, 2))
        assert array.tolist() == [[0, 0], [2, 2], [4, 4]]


def test_parallel_with_two_dimensions_and_two_reductions():
    text = """func.func @f(%m: memref<?x6xi32>, %n: index) -> (i32, i32) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c2 = arith.constant 2 : index
      %c6 = arith.constant 6 : index
      %ten = arith.constant 10 : i32
      %r:2 = scf.parallel (%i, %j) = (%c0, %c1) to (%n, %c6) step (%c1, %c2) init (%ten, %ten)
          -> (i32, i32) {
        %v = memref.load %m[%i, %j] : memref<?x6xi32>
        memref.store %ten, %m[%i, %j] : memref<?x6xi32>
        scf.reduce(%v, %v : i32, i32) {
        ^bb0(%a: i32, %b: i32):
          %s = arith.addi %a, %b : i32
          scf.reduce.return %s : i32
        }, {
        ^bb0(%a: i32, %b: i32):
          %s = arith.maxsi %a, %b : i32
          scf.reduce.return %s : i32
        }
      }
      return %r#0, %r#1 : i32, i32
    }"""
    for program in programs(text):
        array, expected = (np.arange(18, dtype=np.int32).reshape(3, 6) for _ in "ab")
        assert program(array, 0) == (10, 10)
        assert program(array, 3) == (10 + expected[:, 1::2].sum(), 17)
        expected[:, 1::2] = 10
        assert (array == expected).all()


def test_forall_on_memory_and_on_shared_tensors():
    text = """func.func @f(%x: tensor<4x6xf32>, %m: memref<4x6xf32>, %n: index)
        -> (tensor<4x6xf32>, tensor<4x6xf32>) {
      scf.forall (%i, %j) in (%n, 6) {
        %v = tensor.extract %x[%i, %j] : tensor<4x6xf32>
        memref.store %v, %m[%i, %j] : memref<4x6xf32>
      } {mapping = [#gpu.block<y>, #gpu.block<x>]}
      %r:2 = scf.forall (%i, %j) = (0, 3) to (4, 6) step (2, 3) shared_outs(%a = %x, %b = %x)
          -> (tensor<4x6xf32>, tensor<4x6xf32>) {
        %tile = tensor.extract_slice %a[%i, %j] [2, 3] [1, 1] : tensor<4x6xf32> to tensor<2x3xf32>
        %less = arith.negf %tile : tensor<2x3xf32>
        scf.forall.in_parallel {
          tensor.parallel_insert_slice %tile into %b[%i, 0] [2, 3] [1, 1]
              : tensor<2x3xf32> into tensor<4x6xf32>
          tensor.parallel_insert_slice %less into %a[%i, %j] [2, 3] [1, 1]
              : tensor<2x3xf32> into tensor<4x6xf32>
        }
      }
      return %r#0, %r#1 : tensor<4x6xf32>, tensor<4x6xf32>
    }"""
    x = np.arange(24, dtype=np.float32).reshape(4, 6)
    for program in programs(text):
        first, second = program(x, memory := np.zeros_like(x), 3)
        assert (first == np.hstack([x[:, :3], -x[:, 3:]])).all()
        assert (second == np.hstack([x[:, 3:]] * 2)).all()
        assert (memory == x * (np.arange(4) < 3)[:, None]).all()


SYMBOLS = """func.func @f(%x: tensor<?x?xf32>, %v: f32) -> tensor<?x?xf32> {
  %a = symbol.symbolic_int @a [], affine_map<() -> ()>
      {max_val = 99 : i64, min_val = 2 : i64} : index
  %b = symbol.symbolic_int @b {max_val = 99 : i64, min_val = 0 : i64} : index
  %wide = arith.index_cast %b : index to i64
  %same = arith.index_cast %wide : i64 to index
  %c = symbol.symbolic_int @c [%a, %b], affine_map<()[s0, s1] -> (s0 * s1)>
      {max_val = 999 : i64, min_val = 0 : i64} : index
  %e = tensor.empty(%b, %c) : tensor<?x?xf32>
  symbol.bind_symbolic_shape %e, [%b, %c], affine_map<()[s0, s1] -> (s0, s1)> : tensor<?x?xf32>
  symbol.bind_symbolic_shape %x, [%a, %same], affine_map<()[s0, s1]
      -> (s0, s1 * 2 + 1)> : tensor<?x?xf32>
  %r = linalg.fill ins(%v : f32) outs(%e : tensor<?x?xf32>) -> tensor<?x?xf32>
  return %r : tensor<?x?xf32>
}"""


def test_symbols_take_their_values_from_shapes():
    for program in programs(SYMBOLS):
        assert np.array_equal(program(np.zeros((5, 7), np.float32), 2.0), np.full((3, 15), 2))
    assert hf.emit_ascendc(SYMBOLS)


def test_an_encoding_binds_symbols_too():
    text = """func.func @f(%x: tensor<2x?xf32, [2, @n]>) -> index {
      %n = symbol.symbolic_int @n {max_val = 99 : i64, min_val = 0 : i64} : index
      return %n : index
    }"""
    assert [program(np.zeros((2, 5), np.float32)) for program in programs(text)] == [5] * 3


def test_a_symbol_that_no_shape_gives_is_refused():
    with pytest.raises(hf.HFusionError, match="no shape gives @b a value") as caught:
        hf.compile(SYMBOLS.replace("s1 * 2 + 1", "s1 floordiv 2"))
    assert caught.value.location.line in (6, 7)


UNRANKED = """func.func private @rank(%m: memref<*xf32>) -> index {
  %r = memref.rank %m : memref<*xf32>
  return %r : index
}
func.func @f(%flat: memref<*xf32>, %out: memref<*xf32>) -> index {
  %odd = memref.reinterpret_cast %flat to offset: [1], sizes: [1, 3], strides: [6, 2]
      : memref<*xf32> to memref<1x3xf32, strided<[6, 2], offset: 1>>
  %known = memref.cast %out : memref<*xf32> to memref<?x3xf32>
  memref.copy %odd, %known : memref<1x3xf32, strided<[6, 2], offset: 1>> to memref<?x3xf32>
  %r = call @rank(%out) : (memref<*xf32>) -> index
  return %r : index
}"""


def test_unranked_arguments_are_pointers_or_take_the_type_of_their_cast():
    for program in programs(UNRANKED):
        for shape in ((6,), (2, 3), (1, 3, 2)):
            flat, out = np.arange(6, dtype=np.float32).reshape(shape), np.zeros((1, 3), np.float32)
            assert program(flat, out) == 2 and out.tolist() == [[1, 3, 5]]
        with pytest.raises(hf.HFusionError, match="must be dense"):
            program(np.zeros((3, 2), np.float32).T, out)
        with pytest.raises(hf.HFusionError, match="has shape"):
            program(flat, np.zeros(3, np.float32))
        with pytest.raises(hf.HFusionError, match="out of bounds"):
            program(np.zeros((2, 2), np.float32), out)


def test_a_copy_between_unranked_arguments():
    any = "memref<*xi8>"
    text = f"func.func @f(%a: {any}, %b: {any}) {{ memref.copy %a, %b : {any} to {any} return }}"
    for program in programs(text):
        program(np.eye(2, dtype=np.int8), out := np.zeros((2, 2), np.int8))
        assert out.tolist() == [[1, 0], [0, 1]]
    assert hf.emit_ascendc(text)


def test_a_rank_that_nothing_gives_is_refused():
    with pytest.raises(hf.HFusionError, match="this use of the unranked") as caught:
        hf.compile(UNRANKED, entry="rank")
    assert caught.value.location.line == 1


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("cf.br ^nowhere", "no block \\^nowhere"),
        ("cf.br ^a ^a: return ^a: return", "defined twice"),
        ("cf.br ^a(%c : i1) ^a: return", "passes \\(i1\\) to a block that takes \\(\\)"),
        ('cf.br ^a ^a: cf.assert %d, "" return', "%d is not defined"),
        ("cf.br ^a ^a: %d = arith.xori %c, %c : i1", "each block must end in"),
        (
            "cf.cond_br %c, ^a, ^b ^a: %d = arith.xori %c, %c : i1 cf.br ^b"
            ' ^b: cf.assert %d, "" return',
            "not defined before it",
        ),
        ("scf.if %c { cf.br ^a ^a: scf.yield } return", "may have several blocks"),
        ("scf.forall (%i, %j) in (2) { } return", "as many lower bounds"),
        ("%0 = scope.scope : () -> i1 { } return", "must give \\(i1\\)"),
    ],
)
def test_bad_control_flow_is_refused_at_its_line(body, message):
    with pytest.raises(hf.HFusionError, match=message) as caught:
        hf.parse(f"\nfunc.func @f(%c: i1) {{ {body} }}")
    assert caught.value.location.line == 2
