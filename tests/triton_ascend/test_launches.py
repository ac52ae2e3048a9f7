"""`program[grid](*args)`."""

import signal
import sys
import threading
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from support.triton_text import (
    Tile,
    kernel,
    lanes,
    lookup,
    on_every_backend,
    owned_lanes,
    scale,
    splat,
)

import hfusion_py as hf
from hfusion_py.cli import main
from hfusion_py.runtime.grid import Pointer

WORKLOADS = Path(__file__).parents[2] / "benchmarks/workloads/triton"
RANDOM = np.random.default_rng(0)


def accesses(text):
    return hf.to_text(hf.run_passes(text, "hfusion-form-accesses"))


@on_every_backend
def test_kernels_that_triton_ascend_compiled(backend):
    x, w = RANDOM.standard_normal((3, 1500), "f4"), RANDOM.standard_normal(1500, "f4")
    index, weights = RANDOM.integers(0, 1500, x.shape, "i4"), np.exp(x)
    cases = {
        "add": (5, (x, x), x.size, x + x),
        "softmax": (3, (x,), 1500, weights / weights.sum(1, keepdims=True)),
        "rms_norm": (3, (x, w), 1500, x * w / np.sqrt((x * x).mean(1, keepdims=True) + 1e-6)),
        "lookup": (5, (w, index), x.size, w[index]),
    }
    for name, (grid, inputs, count, want) in cases.items():
        out = np.full(x.size + 9, 77, "f4")
        hf.compile(hf.load(WORKLOADS / f"{name}.mlir"), backend=backend)[grid](*inputs, out, count)
        np.testing.assert_allclose(out, [*want.ravel(), *[77] * 9], 1e-5, 1e-7)


@pytest.mark.parametrize("passes", ["hfusion-form-accesses", "hfusion-to-vec", "lower-to-cpu"])
def test_compile_resumes_from_the_text_of_any_stage(passes):
    text = hf.to_text(hf.run_passes(owned_lanes(4), passes))
    y = np.zeros(4, "i4")
    hf.compile(text)[2](np.int32([1, 0, 5, 1]), y)
    assert y.tolist() == [2, 1, 0, 2]


def test_the_idioms_become_single_accesses():
    assert "memref.alloc" not in accesses(scale()) and "tile.load" in accesses(scale())
    assert "scf.for" not in accesses(lookup()) and " at %" in accesses(lookup())
    assert " where %" in accesses(owned_lanes(8))


@on_every_backend
def test_each_program_knows_its_place(backend):
    one = Tile("%y", "i32", "%at", [1])
    text = kernel(
        "%y: memref<?xi32>",
        "%a = arith.muli %pz, %ny : i32\n%b = arith.addi %a, %py : i32",
        "%c = arith.muli %b, %nx : i32\n%d = arith.addi %c, %px : i32",
        f"%at = arith.index_cast %d : i32 to index\n{one}\n%e = arith.addi %d, %nz : i32",
        splat("%v", "%e", 1, "i32"),
        one.store("%v"),
    )
    program, y = hf.compile(text, backend=backend), np.zeros(25, "i4")
    program[4, 0](y)
    assert not y.any()
    program[4, 3, 2](y)
    assert y.tolist() == [*range(2, 26), 0]


@on_every_backend
@pytest.mark.parametrize("shift", [0, 1, -3])
def test_a_tile_is_read_before_it_is_written(backend, shift):
    memory = np.arange(24, dtype="f4")
    want = memory.copy()
    want[4 + shift : 20 + shift] = memory[4:20] ** 2
    hf.compile(scale(), backend=backend)[1](memory[4:20], memory[4 + shift : 20 + shift], 16)
    assert memory.tolist() == want.tolist()


@on_every_backend
def test_a_pointer_may_reach_back_into_its_buffer(backend):
    table, index, y = np.arange(20, dtype="f4"), np.arange(-5, 15, dtype="i4"), np.ones(20, "f4")
    launch = hf.compile(lookup(), backend=backend)[1]
    launch(Pointer(table, 5), index, y)
    assert y.tolist() == table.tolist()
    with pytest.raises(hf.HFusionError, match="-5 of %table, whose memory is elements -4 to 15"):
        launch(Pointer(table, 4), index, y)


@pytest.mark.parametrize("element", ["i8", "i64"])
def test_no_view_touches_memory_outside_its_argument(element):
    """It gives what the reference gives, or stops as that does. Other memory is left alone."""
    x = Tile("%x", element, "%a", [3, 70], ["%b", "%c"], mask=["%rows", "%columns"])
    y = Tile("%y", element, "%d", [3, 70], ["%e", "%f"], mask=["%rows", "%columns"])
    names = ", ".join(f"%{name}: index" for name in (*"abcdef", "rows", "columns"))
    text = kernel(
        f"%x: memref<?x{element}>, %y: memref<?x{element}>, {names}",
        f"{x}\n{y}\n%other = arith.constant 5 : {element}",
        x.load("%v", "%other"),
        f"%w = arith.addi %v, %v : tensor<3x70x{element}>",
        y.store("%w"),
    )
    programs = [hf.compile(text, backend=backend)[1] for backend in ("native", "reference")]
    dtype, wild = np.dtype(f"int{element[1:]}"), [2**63 - 1, -(2**63), 2**62, 2**61, 2**32, -300]
    source = RANDOM.integers(1, 50, 900).astype(dtype)
    for _ in range(300):
        a, d = (int(RANDOM.choice([0, 1, -1, 90, 91, 230, 299, 300, *wild])) for _ in "ad")
        b, e = (int(RANDOM.choice([70, 70, -70, 100, *wild[2:]])) for _ in "be")
        c, f = (int(RANDOM.choice([1, 1, 1, -1, 211, *wild[2:5]])) for _ in "cf")
        mask = int(RANDOM.choice([3, 3, 2, 0, -1])), int(RANDOM.choice([70, 70, 69, 1, 0, -9]))
        memories = np.full((2, 900), 99, dtype)
        stops = []
        for launch, memory in zip(programs, memories, strict=True):
            try:
                launch(source[300:600], memory[300:600], a, b, c, d, e, f, *mask)
            except hf.HFusionError as error:
                stops.append(error.message)
        assert not stops or (stops == stops[:1] * 2 and "out of bounds" in stops[0])
        assert (memories[0, :300] == 99).all() and (memories[0, 600:] == 99).all()
        assert (memories[0] == memories[1]).all(), (a, b, c, d, e, f, mask)


@on_every_backend
def test_a_gather_outside_its_buffer_is_an_error_unless_it_is_masked(backend):
    index, y = np.int32([2, 2**31 - 1, -(2**31), -1, 3] * 4), np.ones(20, "f4")
    table = np.float32([9, 5, 6, 7, 9])[1:4]
    with pytest.raises(hf.HFusionError, match="reads out of bounds, element 2147483647 of %table"):
        hf.compile(lookup(), backend=backend)[1](table, index, y)
    launch = hf.compile(lookup(below=3), backend=backend)[1]
    launch(table, index, y)
    assert y.tolist() == [7, -1, -1, -1, -1] * 4
    with pytest.raises(hf.HFusionError, match="element 2 of %table, which has 2"):
        launch(table[:2], index, y)


@on_every_backend
@pytest.mark.parametrize(
    ("sizes", "fault"), [((19, 20), "reads .* %x"), ((20, 19), "writes .* %y")]
)
def test_a_box_that_leaves_its_buffer_is_an_error(backend, sizes, fault):
    with pytest.raises(hf.HFusionError, match=f"{fault}, which has 19"):
        hf.compile(scale(), backend=backend)[2](*(np.ones(n, "f4") for n in sizes), 20)


@on_every_backend
def test_a_row_that_is_copied_from_outside_its_buffer_is_an_error(backend):
    x, y = Tile("%x", "f32", "%at", [4]), Tile("%y", "f32", 0, [8])
    row = "memref<4xf32, strided<[1], offset: ?>>"
    copy = f"""%four = arith.constant 4 : index\n%at = arith.muli %lane, %four : index\n{x}
      %row = memref.subview %rows[%at] [4] [1] : memref<8xf32> to {row}
      memref.copy {x.view}, %row : {x.type} to {row}"""
    text = kernel(
        "%x: memref<?xf32>, %y: memref<?xf32>",
        f"{y}\n%rows = memref.alloc() : memref<8xf32>\n{lanes(2, copy)}",
        "%v = bufferization.to_tensor %rows restrict writable : memref<8xf32>",
        y.store("%v"),
    )
    with pytest.raises(hf.HFusionError, match="reads out of bounds, element 7 of %x"):
        hf.compile(text, backend=backend)[1](np.ones(7, "f4"), np.ones(8, "f4"))


def test_masked_stores_on_threads_lose_nothing():
    launch = hf.compile(owned_lanes(1024), threads=4)[512]
    owner = RANDOM.integers(0, 512, 1024, "i4")
    for _ in range(100):
        launch(owner, y := np.zeros(1024, "i4"))
        assert (y == owner + 1).all()


def histogram():
    values, bin = Tile("%x", "i32", "%start", [64]), Tile("%bins", "i32", "%at", [1])
    return kernel(
        "%x: memref<?xi32>, %bins: memref<?xi32>",
        f"%size = arith.constant 64 : index\n%start = arith.muli %pid, %size : index\n{values}",
        values.load("%v"),
        "%unit = arith.constant 1 : i32",
        splat("%units", "%unit", 1, "i32"),
        lanes(
            64,
            "%one = tensor.extract %v[%lane] : tensor<64xi32>",
            f"%at = arith.index_cast %one : i32 to index\n{bin}",
            "%counts = arith.cmpi ne, %one, %unit : i32",
            f"scf.if %counts {{\n{bin.atomic('%units', 'arith.addi')}\n}}",
        ),
    )


def test_atomics_on_threads_lose_nothing():
    assert "scf.for" not in accesses(histogram())
    launch, x = hf.compile(histogram(), threads=4)[1024], RANDOM.integers(0, 4, 1 << 16, "i4")
    for _ in range(100):
        launch(x, bins := np.zeros(4, "i4"))
        assert bins.tolist() == [(x == n).sum() * (n != 1) for n in range(4)]


def tickets():
    counter, y = Tile("%counter", "i16", 0, [8]), Tile("%y", "i16", "%pid", [8], [8192])
    return kernel(
        "%counter: memref<?xi16>, %y: memref<?xi16>",
        f"{counter}\n{y}\n%units = arith.constant dense<1> : tensor<8xi16>",
        counter.load("%before"),
        counter.atomic("%units", "arith.addi"),
        y.store("%before"),
    )


def test_no_two_programs_get_one_old_value():
    launch = hf.compile(tickets(), threads=4)[8192]
    for _ in range(20):
        launch(np.zeros(8, "i2"), y := np.zeros((8, 8192), "i2"))
        assert (np.sort(y) == np.arange(8192)).all()


@on_every_backend
@pytest.mark.parametrize(
    ("element", "dtype", "op", "want"),
    [
        ("bf16", ml_dtypes.bfloat16, "arith.addf", 20),
        ("f16", np.float16, "arith.maxnumf", 4),
        ("i8", np.int8, "arith.minui", 0),
        ("i64", np.int64, None, 2),
    ],
)
def test_lanes_with_one_address_take_turns(backend, element, dtype, op, want):
    x, y = Tile("%x", element, 0, [4]), Tile("%y", element, 0, [4], [0])
    pointers = f"%x: memref<?x{element}>, %y: memref<?x{element}>"
    text, total = (
        kernel(pointers, f"{x}\n{y}", x.load("%v"), y.atomic("%v", op)),
        np.zeros(1, dtype),
    )
    hf.compile(text, backend=backend)[2](np.array([1, 4, 3, 2], dtype), total)
    assert total[0] == want


def tile_function(result, *body, shape=(3, 5), element="f32", declarations=""):
    """From the dense tile `%v` to the dense tile `%r`, whose shape and element `result` gives."""
    x, y = (
        Tile(name, kind, 0, sizes, [int(np.prod(sizes[n + 1 :])) for n in range(len(sizes))])
        for name, (sizes, kind) in (("%x", (shape, element)), ("%y", result))
    )
    pointers = f"%x: memref<?x{element}>, %y: memref<?x{result[1]}>"
    lines = f"{x}\n{y}", x.load("%v"), *body, y.store("%r")
    return kernel(pointers, *lines, declarations=declarations)


@on_every_backend
@pytest.mark.parametrize(
    ("callee", "settings", "meaning"),
    [
        ("triton_cumsum_0", ["0 : i32", "1 : i1"], lambda x: x[::-1].cumsum(0)[::-1]),
        ("triton_cumprod", ["1 : i32", "0 : i1"], lambda x: x.cumprod(1)),
        ("triton_sort", ["0 : i64", "1 : i1"], lambda x: -np.sort(-x, 0)),
        ("triton_flip", ["-1 : i32"], lambda x: x[:, ::-1]),
        ("__hmf_tanhf", [], np.tanh),
        ("__hmf_recipf", [], np.reciprocal),
    ],
)
def test_external_calls(backend, callee, settings, meaning):
    types = ", ".join(["tensor<3x5xf32>", *(setting.split()[-1] for setting in settings)])
    operands = ", ".join(["%v", *(f"%s{n}" for n in range(len(settings)))])
    signature = f"({types}) -> tensor<3x5xf32>"
    text = tile_function(
        ((3, 5), "f32"),
        *(f"%s{n} = arith.constant {setting}" for n, setting in enumerate(settings)),
        f"%r = func.call @{callee}({operands}) : {signature}",
        declarations=f"func.func private @{callee}{signature}",
    )
    x, y = RANDOM.standard_normal((2, 3, 5), "f4")
    hf.compile(text, backend=backend)[1](x, y)
    np.testing.assert_allclose(y, meaning(x), 1e-5)


@pytest.mark.parametrize(("element", "dtype"), [("f16", "f2"), ("i32", "i4")])
@pytest.mark.parametrize("descending", [False, True])
def test_a_sort_is_stable_and_needs_no_python(element, dtype, descending, monkeypatch):
    type, settings = f"tensor<3x37x{element}>", f"descending = {str(descending).lower()}"
    sort = f"%r = hfusion.sort ins(%v : {type}) {settings} sort_axis = 1 -> {type}"
    text = tile_function(((3, 37), element), sort, shape=(3, 37), element=element)
    rare = [np.nan, -np.nan, np.inf, -np.inf, -0.0] if dtype == "f2" else [2**31 - 1, -(2**31)]
    x = RANDOM.choice([*range(-4, 5), *rare], (3, 37)).astype(dtype)
    want = np.sort(x[:, ::-1], kind="stable")[:, ::-1] if descending else np.sort(x, kind="stable")
    launch = hf.compile(text, backend="native")[1]
    monkeypatch.setattr("hfusion_py.reference.frame.Frame.execute", None)
    launch(x, y := np.empty_like(x))
    assert y.tobytes() == want.tobytes()


@on_every_backend
def test_an_argmin_ignores_its_start(backend):
    text = tile_function(
        ((1,), "i32"),
        "%start = arith.constant dense<127> : tensor<1xi32>",
        "%positions = arith.constant dense<[[0, 1, 2, 3]]> : tensor<1x4xi32>",
        """%least, %r = linalg.reduce ins(%v, %positions : tensor<1x4xi32>, tensor<1x4xi32>)
          outs(%start, %start : tensor<1xi32>, tensor<1xi32>) dimensions = [1]
          {reduce_mode = "min_with_index"} (%a: i32, %i: i32, %b: i32, %j: i32) {
            %less = arith.cmpi slt, %a, %b : i32
            %value = arith.select %less, %a, %b : i32
            %index = arith.select %less, %i, %j : i32
            linalg.yield %value, %index : i32, i32
          }""",
        shape=(1, 4),
        element="i32",
    )
    hf.compile(text, backend=backend)[1](np.int32([900, 500, 300, 700]), y := np.zeros(1, "i4"))
    assert y[0] == 2


@on_every_backend
@pytest.mark.parametrize("count", [0, 1, 37, 70, 71])
def test_a_slice_whose_size_only_a_launch_knows(backend, count):
    x, y = Tile("%x", "f32", 0, [2, 70], [70, 1]), Tile("%y", "f32", 0, [2, 70], [70, 1])
    whole, part, window = "tensor<2x70xf32>", "tensor<2x?xf32>", "[0, 0] [2, %n] [1, 1]"
    text = kernel(
        "%x: memref<?xf32>, %y: memref<?xf32>, %n: index",
        f"{x}\n{y}\n{x.load('%v')}\n%w = arith.negf %v : {whole}",
        f"%part = tensor.extract_slice %v{window} : {whole} to {part}",
        f"%r = tensor.insert_slice %part into %w{window} : {part} into {whole}",
        y.store("%r"),
    )
    launch, (x, y) = hf.compile(text, backend=backend)[1], RANDOM.standard_normal((2, 2, 70), "f4")
    if count > 70:
        with pytest.raises(hf.HFusionError, match="out of bounds"):
            launch(x, y, count)
    else:
        launch(x, y, count)
        assert (y == np.where(np.arange(70) < count, x, -x)).all()


@pytest.mark.parametrize("rows", [1, 7, 45])
def test_a_product_of_tiles_needs_no_python(rows, monkeypatch):
    left, right, out = (
        f"tensor<{rows}x9xf16>",
        f"tensor<9x{rows}xf16>",
        f"tensor<{rows}x{rows}xf32>",
    )
    text = tile_function(
        ((rows, rows), "f32"),
        f"%init = tensor.empty() : {right}\n%start = arith.constant dense<1.0> : {out}",
        f"%t = linalg.transpose ins(%v : {left}) outs(%init : {right}) permutation = [1, 0]",
        f"%r = linalg.matmul ins(%v, %t : {left}, {right}) outs(%start : {out}) -> {out}",
        shape=(rows, 9),
        element="f16",
    )
    x, y = RANDOM.integers(-9, 9, (rows, 9)), np.zeros((rows, rows), "f4")
    launch = hf.compile(text, backend="native")[1]
    monkeypatch.setattr("hfusion_py.reference.frame.Frame.execute", None)
    launch(x.astype("f2"), y)
    assert (y == x @ x.T + 1).all()


@pytest.mark.skipif(sys.platform == "win32", reason="it sends itself a signal")
@pytest.mark.parametrize(("spinning", "writes"), [(0, True), (1, True), (1, False)])
def test_ctrl_c_ends_an_endless_loop(spinning, writes):
    """Whichever thread has that program."""
    flag, scratch = Tile("%flag", "i32", "%pid", [1]), Tile("%flag", "i32", 2, [65536])
    text = kernel(
        "%flag: memref<?xi32>",
        f"""{flag}
        {scratch}
        {scratch.load("%big")}
        scf.while : () -> () {{
          %set = memref.load {flag.view}[%c0] : {flag.type}
          %spins = arith.trunci %set : i32 to i1
          {scratch.store("%big") if writes else ""}
          scf.condition(%spins)
        }} do {{
          scf.yield
        }}""",
    )
    launch, flags = hf.compile(text, backend="native", threads=2)[2], np.zeros(65538, "i4")
    launch(flags)
    flags[spinning] = 1
    main_thread = threading.main_thread().ident
    timer = threading.Timer(0.1, signal.pthread_kill, (main_thread, signal.SIGINT))
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        launch(flags)
    signal.signal(signal.SIGINT, handler)
    flags[:] = 1
    timer.join()
    threading.Event().wait(0.05)
    assert flags.all(), "a thread still runs"


@pytest.mark.parametrize(
    ("grid", "args", "message"),
    [
        ((1, 1, 1, 1), (), "a grid is one to three whole numbers"),
        (-1, (), "a grid is one to three"),
        ((1.5,), (), "a grid is one to three"),
        ((), (), "a grid is one to three"),
        (1, (np.ones(4, "f4"),), r"takes 3 argument\(s\), but got 1"),
        (1, (np.ones(4), np.ones(4, "f4"), 4), r"argument 0 \(%x\) has dtype float64"),
        (1, (np.ones(4, "f4"), np.ones(8, "f4")[::2], 4), r"\(%y\) is a pointer, so .* contiguous"),
        (1, (np.ones(4, "f4"), np.frombuffer(bytes(16), "f4"), 4), r"\(%y\) is read-only"),
    ],
)
def test_a_bad_launch_is_refused(grid, args, message):
    with pytest.raises(hf.HFusionError, match=message):
        hf.compile(scale(), backend="reference")[grid](*args)


def test_only_a_kernel_has_a_grid():
    with pytest.raises(hf.HFusionError, match="@f has no launch grid"):
        hf.compile("func.func @f() { return }")[1]


def test_the_command_line(tmp_path, capsys):
    (tmp_path / "k.mlir").write_text(scale())
    np.save(tmp_path / "x.npy", np.arange(20, dtype="f4"))
    run = ["run", str(tmp_path / "k.mlir"), "--grid", "2x1", "--size", "20"]
    run += ["-o", str(tmp_path / "out.npz"), "-i", f"x={tmp_path / 'x.npy'}"]
    assert main([*run, "n=20", "--check"]) == 0
    assert np.load(tmp_path / "out.npz")["out1"].tolist() == [n * n for n in range(20)]
    assert main([*run, "n=21", "--sanitize"]) == 1
    assert "program 1 reads out of bounds, element 20 of argument 0" in capsys.readouterr().err


@on_every_backend
def test_a_pointer_into_a_buffer_keeps_its_place_through_casts_and_branches(backend):
    y, type = Tile("%chosen", "i32", 1, [2]), "memref<?xi32>"
    text = kernel(
        f"%a: {type}, %b: {type}",
        f"%cast = memref.cast %a : {type} to {type}",
        "%first = arith.cmpi eq, %pid, %c0 : index",
        f"%chosen = scf.if %first -> {type} {{ scf.yield %cast : {type} }}",
        f"else {{ scf.yield %b : {type} }}\n{y}",
        splat("%count", "%nx", 2, "i32"),
        y.store("%count"),
    )
    a, b = np.zeros((2, 6), np.int32)
    hf.compile(text, backend=backend)[2](Pointer(a, 2), Pointer(b, 3))
    assert (a.tolist(), b.tolist()) == ([0, 0, 0, 2, 2, 0], [0, 0, 0, 0, 2, 2])


@on_every_backend
def test_a_launch_that_an_assertion_stops_has_written_nothing(backend):
    y = Tile("%y", "i32", "%pid", [1])
    text = kernel(
        "%y: memref<?xi32>, %n: i32",
        f"{y}\n{splat('%count', '%nx', 1, 'i32')}",
        y.store("%count"),
        "%fits = arith.cmpi slt, %px, %n : i32",
        'hfusion.assert "too many programs" %fits : i1',
    )
    launch, out = hf.compile(text, backend=backend)[4], np.zeros(4, np.int32)
    with pytest.raises(hf.HFusionError, match="too many programs"):
        launch(out, 3)
    assert not out.any()
    launch(out, 4)
    assert (out == 4).all()
