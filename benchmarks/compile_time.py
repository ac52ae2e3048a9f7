"""How long compiling takes, beside the vendor's bishengir-opt (`pip install ascendnpu-ir`)."""

import subprocess
import sys
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import print_machine, print_table, race, ratio, without_disk_cache

import hfusion_py as hf

TYPE = "tensor<1024x1024xf32>"
HOST = "attributes {hacc.function_kind = #hacc.function_kind<HOST>}"


def binary(number, left, right):
    function = ("add", "mul", "sub", "div")[number % 4]
    return (
        f"%v{number} = linalg.elemwise_binary {{fun = #linalg.binary_fn<{function}>}}"
        f" ins({left}, {right} : {TYPE}, {TYPE}) outs(%init : {TYPE}) -> {TYPE}"
    )


def function(lines):
    body = [f"%init = tensor.empty() : {TYPE}", *lines, f"return %v{len(lines) - 1} : {TYPE}"]
    head = f"func.func @main(%x: {TYPE}, %y: {TYPE}) -> {TYPE} {HOST} {{"
    return "\n  ".join([head, *body]) + "\n}\n"


def chain(count):
    return function([binary(n, f"%v{n - 1}" if n else "%x", "%y") for n in range(count)])


def joined(lines):
    """A function in which a tree joins the values of all the lines."""
    for left in range(0, 2 * len(lines) - 2, 2):
        lines.append(binary(len(lines), f"%v{left}", f"%v{left + 1}"))
    return function(lines)


def wide(count):
    """Many distinct branches from one input."""
    scaled = "%c{0} = arith.constant dense<{0}.5> : {1}\n  {2}"
    return joined([scaled.format(n, TYPE, binary(n, "%x", f"%c{n}")) for n in range(count // 2)])


def tangled(count):
    """Branches that feed each other, so that too many are alive at once for any chip's UB."""
    return joined(
        [binary(n, "%x", f"%v{n // 2 - 1}" if n > 1 else "%y") for n in range(count // 2)]
    )


def whole_process(folder):
    tools = {"ours": Path(sys.executable).with_name("hfusion-opt")}
    if (vendor := find_spec("ascendnpuir")) and vendor.origin:
        tools["vendor"] = Path(vendor.origin).parent / "bin" / "bishengir-opt"
    contenders = {}
    for count in 1_000, 10_000:
        (path := folder / f"{count}.mlir").write_text(chain(count))
        for name, tool in tools.items():
            command = [tool, "--hfusion-fuse-ops", path]
            contenders[name, count] = partial(
                subprocess.run, command, check=True, capture_output=True
            )
    times = race(contenders, rounds=3)
    rows = []
    for count in 1_000, 10_000:
        ours, theirs = times["ours", count], times.get(("vendor", count))
        against = [f"{theirs:.2f}", ratio(ours / theirs)] if theirs else ["-", "-"]
        rows.append([count, f"{ours:.2f}", ratio(ours / times["ours", 1_000]), *against])
    print_table(
        ["ops", "hfusion-opt, s", "vs 1,000 ops", "bishengir-opt, s", "ours / theirs"], rows
    )


def whole_pipeline():
    rows = []
    for graph, target in (*product((chain, wide), ("cpu", "ascend910b")), (tangled, "cpu")):
        build = hf.compile if target == "cpu" else hf.emit_ascendc
        times = race({count: partial(build, graph(count)) for count in (500, 5_000)}, rounds=3)
        seconds = [f"{times[count]:.2f}" for count in (500, 5_000)]
        rows.append([graph.__name__, target, *seconds, ratio(times[5_000] / times[500])])
    print_table(["graph", "target", "500 ops, s", "5,000 ops, s", "growth"], rows)


if __name__ == "__main__":
    without_disk_cache()
    print_machine()
    with TemporaryDirectory() as scratch:
        whole_process(Path(scratch))
    whole_pipeline()
