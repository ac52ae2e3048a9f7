"""Each fault is found and named, and the valid kernel that is nearest to it raises no alarm."""

import numpy as np
import pytest
from support.triton_text import Tile, block, kernel, lookup, owned_lanes, scale, splat

import hfusion_py as hf

POINTERS = "%x: memref<?xf32>, %y: memref<?xf32>, %n: i32"


def launch(text, grid, *args):
    hf.compile(text, sanitize=True)[grid](*args)


def alarm(text, grid, *args):
    before = [np.copy(arg) for arg in args]
    with pytest.raises(hf.HFusionError) as caught:
        launch(text, grid, *args)
    assert all(np.array_equal(*pair) for pair in zip(args, before, strict=True))
    return caught.value


def floats(count):
    return np.arange(1, count + 1, dtype="f4")


def test_a_store_past_the_end():
    error = alarm(scale(), 2, floats(30), floats(29), 30)
    assert (
        error.message
        == "program 1 writes out of bounds, element 29 of argument 1 (%y), which has 29"
    )


def test_a_read_past_the_end_is_named_at_its_python_line():
    text = scale().replace("%v = bufferization", 'loc("mine.py":7:3)\n%v = bufferization')
    error = alarm(text, (2, 2), floats(25), floats(30), 30)
    assert error.location == ("mine.py", 7, 3)
    assert "program (1, 0) reads out of bounds, element 25 of argument 0 (%x)" in error.message


def test_an_index_past_the_end():
    index = np.arange(20, dtype="i4")
    launch(lookup(), 1, floats(20), index, floats(20))
    assert (
        "element 19 of argument 0 (%table)"
        in alarm(lookup(), 1, floats(19), index, floats(20)).message
    )


def test_a_read_past_the_end_needs_a_mask_of_its_own():
    x, y = Tile("%x", "f32", "%start", [16]), Tile("%y", "f32", "%start", [16], mask=["%length"])
    text = kernel(POINTERS, f"{block(16)}\n{x}\n{y}", x.load("%v"), y.store("%v"))
    assert "reads out of bounds" in alarm(text, 2, floats(20), floats(20), 20).message
    launch(lookup(below=3), 1, floats(3), np.arange(20, dtype="i4"), out := floats(20))
    assert out.tolist() == [1, 2, 3, *[-1] * 17]


def summed(other, *between):
    x, y = Tile("%x", "f32", 0, [16], mask=["%length"]), Tile("%y", "f32", 0, [1])
    return kernel(
        POINTERS,
        f"{block(16)}\n{x}\n{y}\n%zero = arith.constant 0.0 : f32",
        x.load("%v", other),
        *(between or ["%w = arith.addf %v, %v : tensor<16xf32>"]),
        "%init = arith.constant dense<0.0> : tensor<f32>",
        "%t = linalg.reduce { arith.addf } ins(%w : tensor<16xf32>)",
        "outs(%init : tensor<f32>) dimensions = [0]",
        "%total = tensor.extract %t[] : tensor<f32>",
        splat("%r", "%total", 1, "f32"),
        y.store("%r"),
    )


def test_undefined_lanes_matter_once_they_reach_memory():
    args = floats(10), floats(1), 10
    assert "lane 10 is masked off" in alarm(summed(None), 1, *args).message
    launch(summed("%zero"), 1, *args)
    zeros = splat("%zeros", "%zero", 16, "f32")
    mask = f"%mask = arith.constant dense<{[int(n < 10) for n in range(16)]}> : tensor<16xi1>"
    chosen = "%w = arith.select %mask, %v, %zeros : tensor<16xi1>, tensor<16xf32>"
    launch(summed(None, zeros, mask, chosen), 1, *args)
    assert args[1][0] == 55
    # What is undefined may be NaN, which 0 does not cancel.
    alarm(summed(None, zeros, "%w = arith.mulf %v, %zeros : tensor<16xf32>"), 1, *args)


def test_a_branch_on_what_is_not_there():
    x, y = Tile("%x", "f32", 0, [16], mask=["%length"]), Tile("%y", "f32", 0, [1])
    text = kernel(
        POINTERS,
        f"{block(16)}\n{x}\n{y}\n{x.load('%t')}\n%v = tensor.extract %t[%c0] : tensor<16xf32>",
        "%c = arith.cmpf une, %v, %v : f32",
        f"scf.if %c {{\nmemref.store %v, {y.view}[%c0] : {y.type}\n}}",
    )
    assert "decides a branch" in alarm(text, 1, floats(5), floats(1), 0).message


def copied(source, dest):
    x, y = Tile("%x", "f32", source, [1]), Tile("%y", "f32", dest, [1])
    steps = "%next = arith.addi %pid, %c1 : index"
    return kernel(POINTERS, f"{steps}\n{x}\n{y}", x.load("%v"), y.store("%v"))


def test_programs_that_write_one_element():
    error = alarm(copied("%pid", 0), 2, floats(2), floats(1), 0)
    assert (
        "program 1 races: it writes element 0 of argument 1 (%y), which program 0" in error.message
    )
    launch(copied(1, 0), 2, floats(2), floats(1), 0)  # They agree.


@pytest.mark.parametrize(
    ("source", "dest", "reader", "writer"), [("%pid", "%next", 1, 0), ("%next", "%pid", 0, 1)]
)
def test_a_read_of_what_another_program_writes_in_either_order(source, dest, reader, writer):
    memory = floats(3)
    launch(copied(source, dest), 2, memory, floats(3), 0)
    message = alarm(copied(source, dest), 2, memory, memory, 0).message
    assert f"program {reader} races: it reads element 1 of argument 0 (%x)" in message
    assert f"which program {writer} writes" in message


def test_a_masked_store_touches_only_its_own_lanes():
    launch(owned_lanes(8), 3, np.int32([0, 1, 2, 0, 1, 2, 9, 9]), y := np.zeros(6, "i4"))
    assert y.tolist() == [1, 2, 3] * 2


def test_atomics_race_only_with_plain_accesses():
    x, y = Tile("%x", "f32", 0, [1]), Tile("%y", "f32", 0, [1])
    start, add = (POINTERS, f"{x}\n{y}", x.load("%v")), y.atomic("%v", "arith.addf")
    launch(kernel(*start, add), 3, floats(1), total := floats(1), 0)
    assert total[0] == 4
    first = "%first = arith.cmpi eq, %pid, %c0 : index"
    text = kernel(*start, f"{first}\nscf.if %first {{\n{y.store('%v')}\n}}", add)
    assert "program 1 races" in alarm(text, 3, floats(1), total, 0).message


def test_programs_may_store_an_atomics_old_value_in_one_place():
    x, y = Tile("%x", "f32", 0, [2]), Tile("%y", "f32", 0, [2])
    ones = "%ones = arith.constant dense<1.0> : tensor<2xf32>"
    start = POINTERS, f"{x}\n{y}\n{ones}", x.load("%before"), x.atomic("%ones", "arith.addf")
    launch(kernel(*start, y.store("%before")), 3, floats(2), out := floats(2), 0)
    assert out.tolist() == [3, 4]
    text = kernel(*start, "%after = arith.addf %before, %ones : tensor<2xf32>", y.store("%after"))
    assert "program 1 races" in alarm(text, 3, floats(2), out, 0).message


def test_an_ordinary_function():
    text = """func.func @f(%x: memref<4xf32>, %v: f32) -> tensor<4xf32> {
      %m = memref.alloc() : memref<4xf32>
      FILL
      %t = bufferization.to_tensor %m : memref<4xf32>
      return %t : tensor<4xf32>
    }"""
    whole = """linalg.fill ins(%v : f32) outs(%m : memref<4xf32>)
      memref.copy %m, %x : memref<4xf32> to memref<4xf32>"""
    assert hf.compile(text.replace("FILL", whole), sanitize=True)(floats(4), 2).tolist() == [2] * 4
    part = """%p = memref.subview %m[0] [3] [1] : memref<4xf32> to memref<3xf32>
      linalg.fill ins(%v : f32) outs(%p : memref<3xf32>)"""
    with pytest.raises(hf.HFusionError, match=r"@f leaves lane 3 .* reaches element 3 of a result"):
        hf.compile(text.replace("FILL", part), sanitize=True)(floats(4), 2)


def test_an_unwritten_buffer_in_an_ordinary_function():
    text = """func.func @f(%m: memref<4xi32>, %copies: i1) {
      scf.if %copies {
        %new = memref.alloc() : memref<4xi32>
        memref.copy %new, %m : memref<4xi32> to memref<4xi32>
      }
      return
    }"""
    program, memory = hf.compile(text, sanitize=True), np.ones(4, np.int32)
    program(memory, False)
    with pytest.raises(hf.HFusionError, match=r":3:.*undefined, and that reaches element 0"):
        program(memory, True)
