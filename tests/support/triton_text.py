"""Writes IR in the forms that triton-ascend gives, for tests that must pass without it."""

import itertools

import pytest

on_every_backend = pytest.mark.parametrize("backend", ["reference", "numpy", "native"])

_numbers = itertools.count()


def kernel(arguments, *body, declarations=""):
    """`%pid` is the program's id along x as an index, and `%c0` and `%c1` are there too."""
    grid = ", ".join(f"%{name}: i32" for name in ("nx", "ny", "nz", "px", "py", "pz"))
    lines = "\n".join(body)
    return f"""{declarations}
func.func @k(%lock: memref<?xi8>, %work: memref<?xi8>, {arguments}, {grid}) attributes {{SyncBlockLockArgIdx = 0 : i64, WorkspaceArgIdx = 1 : i64, global_kernel = "local"}} {{
%c0 = arith.constant 0 : index
%c1 = arith.constant 1 : index
%pid = arith.index_cast %px : i32 to index
{lines}
return
}}"""  # noqa: E501


def strided(shape, element):
    sizes = "".join(f"{n}x" if isinstance(n, int) else "?x" for n in shape)
    return f"memref<{sizes}{element}, strided<[{', '.join('?' * len(shape))}], offset: ?>>"


def _listed(entries):
    return f"[{', '.join(map(str, entries))}]"


class Tile:
    """A tile of pointers. `mask` has the length of each axis, as a mask like `offsets < n` does."""

    def __init__(self, pointer, element, offset, shape, strides=(1,), mask=None):
        self.id, self.element, self.shape, self.mask = next(_numbers), element, shape, mask
        self.sizes = "".join(f"{n}x" for n in shape) + element
        self.whole, self.view = f"%whole{self.id}", f"%whole{self.id}"
        self.type = self.whole_type = strided(shape, element)
        self.text = (
            f"{self.whole} = memref.reinterpret_cast {pointer} to offset: [{offset}], sizes: "
            f"{_listed(shape)}, strides: {_listed(strides)} : memref<?x{element}> to {self.type}"
        )
        if mask:
            self.window = f"{_listed([0] * len(shape))} {_listed(mask)} {_listed([1] * len(shape))}"
            self.view, self.type = f"%view{self.id}", strided(mask, element)
            self.text += f"\n{self.view} = {self._corner(self.whole, self.whole_type)}"

    def __str__(self):
        return self.text

    def _corner(self, memory, type):
        return f"memref.subview {memory}{self.window} : {type} to {self.type}"

    def load(self, name, other=None):
        alloc, type = f"{name}_alloc", f"memref<{self.sizes}>"
        lines, dest = [f"{alloc} = memref.alloc() : {type}"], f"{alloc} : {self.type} to {type}"
        if other:
            lines.append(f"linalg.fill ins({other} : {self.element}) outs({alloc} : {type})")
        if self.mask:
            lines.append(f"{name}_corner = {self._corner(alloc, type)}")
            dest = f"{name}_corner : {self.type} to {self.type}"
        lines.append(f"memref.copy {self.view}, {dest}")
        lines.append(f"{name} = bufferization.to_tensor {alloc} restrict writable : {type}")
        return "\n".join(lines)

    def store(self, value):
        lines, type = [], f"tensor<{self.sizes}>"
        if self.mask:
            part, kept = (
                f"%part{next(_numbers)}",
                self.type.split(",")[0].replace("memref", "tensor"),
            )
            lines.append(f"{part} = tensor.extract_slice {value}{self.window} : {type} to {kept}>")
            value, type = part, f"{kept}>"
        store = f"bufferization.materialize_in_destination {value} in writable {self.view}"
        return "\n".join([*lines, f"{store} : ({type}, {self.type}) -> ()"])

    def atomic(self, value, op):
        """With no `op` it is an exchange."""
        memory, type, element = f"%memory{next(_numbers)}", f"memref<{self.sizes}>", self.element
        maps = ", ".join(["affine_map<(d0) -> (d0)>"] * 3)
        body = (
            f"%new = {op} %old, %given : {element}\nlinalg.yield %new"
            if op
            else "linalg.yield %given"
        )
        return f"""{memory} = bufferization.to_memref {value} : {type}
linalg.generic {{indexing_maps = [{maps}], iterator_types = ["parallel"]}}
  ins({self.view}, {memory} : {self.type}, {type}) outs({self.view} : {self.type})
  attrs = {{GenericAtomicRMW = "any"}} {{
^bb0(%old: {element}, %given: {element}, %unused: {element}):
  {body} : {element}
}}"""


def splat(name, scalar, size, element):
    type = f"tensor<{size}x{element}>"
    return f"""{name}_init = tensor.empty() : {type}
{name} = linalg.fill ins({scalar} : {element}) outs({name}_init : {type}) -> {type}"""


def block(size):
    """`%start` and `%length` for the program's block of `%n` elements."""
    return f"""%size = arith.constant {size} : index
%start = arith.muli %pid, %size : index
%count = arith.index_cast %n : i32 to index
%left = arith.subi %count, %start : index
%most = arith.minsi %left, %size : index
%length = arith.maxsi %most, %c0 : index"""


def lanes(size, *body, carried=None):
    """The loop of an indirect access, over `%lane`. It may carry a tensor as `%so_far`."""
    bound, lines = f"%lanes{next(_numbers)}", "\n".join(body)
    name, init, type = carried or ("", "", "")
    head = f"{name} = " * bool(carried) + f"scf.for %lane = %c0 to {bound} step %c1"
    tail = f" iter_args(%so_far = {init}) -> ({type})" * bool(carried)
    return f"""{bound} = arith.constant {size} : index
{head}{tail} {{
{lines}
}} {{ExtractedLoadOrStore}}"""


def scale():
    """`y = x * x` over blocks of 16."""
    x, y = (Tile(name, "f32", "%start", [16], mask=["%length"]) for name in ("%x", "%y"))
    return kernel(
        "%x: memref<?xf32>, %y: memref<?xf32>, %n: i32",
        f"{block(16)}\n{x}\n{y}",
        x.load("%v"),
        "%w = arith.mulf %v, %v : tensor<16xf32>",
        y.store("%w"),
    )


def lookup(below=None):
    """`y = table[index]`, in one block of 20. A mask may keep to the indices `below` a number."""
    mask = f"""%end = arith.constant dense<{below}> : tensor<20xi32>
%on = arith.cmpi ult, %i, %end : tensor<20xi32>
%other = arith.constant dense<-1.0> : tensor<20xf32>"""
    choice = "%kept = arith.select %on, %found, %other : tensor<20xi1>, tensor<20xf32>"
    index, y = Tile("%index", "i32", 0, [20]), Tile("%y", "f32", 0, [20])
    one = Tile("%table", "f32", "%at", [1])
    return kernel(
        "%table: memref<?xf32>, %index: memref<?xi32>, %y: memref<?xf32>",
        f"{index}\n{y}\n%init = tensor.empty() : tensor<20xf32>",
        index.load("%i"),
        mask if below else "",
        lanes(
            20,
            "%one = tensor.extract %i[%lane] : tensor<20xi32>",
            f"%at = arith.index_cast %one : i32 to index\n{one}",
            f"%v = memref.load {one.view}[%c0] : {one.type}",
            "%next = tensor.insert %v into %so_far[%lane] : tensor<20xf32>",
            "scf.yield %next : tensor<20xf32>",
            carried=("%found", "%init", "tensor<20xf32>"),
        ),
        f"{choice}\n{y.store('%kept')}" if below else y.store("%found"),
    )


def owned_lanes(size):
    """Each program stores its id plus 1 in its lanes of `%owner`, under a mask that is no box."""
    owner, y = Tile("%owner", "i32", 0, [size]), Tile("%y", "i32", 0, [size])
    type = f"tensor<{size}xi32>"
    return kernel(
        "%owner: memref<?xi32>, %y: memref<?xi32>",
        f"{owner}\n{y}\n%unit = arith.constant dense<1> : {type}",
        owner.load("%owners"),
        splat("%me", "%px", size, "i32"),
        f"%mine = arith.cmpi eq, %owners, %me : {type}",
        f"%new = arith.addi %me, %unit : {type}",
        y.load("%there"),
        f"%merged = arith.select %mine, %new, %there : tensor<{size}xi1>, {type}",
        y.store("%merged"),
    )
