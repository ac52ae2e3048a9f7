"""The options of each command, and their help."""

import re
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, Namespace, RawTextHelpFormatter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

from hfusion_py import __version__
from hfusion_py.errors import HFusionError, did_you_mean

SPLIT_MARKER = "// -----"
_TARGETS = "cpu, ascend910b, ascend910_93, ascend950 or ascend310p"
_NUMBER = re.compile(r"-(\.?\d.*|inf|infinity|nan)$", re.IGNORECASE)
_MLIR_OPTIONS = (
    *("mlir-", "emit-bytecode", "verify-", "load-", "irdl-", "run-reproducer", "show-dialects"),
    *("dump-pass-pipeline", "no-implicit-module", "output-split-marker", "color"),
)
"""Prefixes of mlir-opt's own options, which must not be taken for the names of passes."""

_EXAMPLES = """examples:
  hfusion run examples/swiglu.mlir --check
  hfusion emit examples/swiglu.mlir -o out/
  hfusion explain -e 'y = sign(x) * abs(x) ** p' --arg 'x: f16[4096]' --arg 'p: f16'

Exit status: 0 done, 1 the input is wrong or a check failed, 2 the command line is wrong."""
_VARIANTS = """One operator may have many variants:
  hfusion emit half.mlir float.mlir --name scale
  hfusion emit -e 'x * y' --arg 'x: f16|bf16|f32[?]' --arg 'y: f16|bf16|f32[?]'
  hfusion emit ops.py:softmax --arg 'x: f16|f32[?, ?]|[?, ?, ?]' --arg 'dim = 0|-1'

FILE.py:FUNCTION imports the file, and takes a numpy or a torch function."""
_PASS_FLAGS = """Passes are also flags, with one dash or two, and run in the order given:
  hfusion-opt in.mlir --hfusion-fuse-ops --cse
  hfusion-opt in.mlir -hfusion-to-vec -vec-tile="elements=4096"
  hfusion-opt in.mlir --pass-pipeline='builtin.module(func.func(cse))'"""


class UsageError(HFusionError):
    """A mistake in the command line, as opposed to one in the input. The exit status is 2."""


@contextmanager
def blaming_usage() -> Iterator[None]:
    try:
        yield
    except HFusionError as error:
        raise UsageError(error.message, error.location, error.hint) from None


class _Parser(ArgumentParser):
    def __init__(self, prog: str, description: str, **settings: Any) -> None:
        super().__init__(
            prog,
            description=description,
            formatter_class=RawTextHelpFormatter,
            allow_abbrev=False,
            **settings,
        )
        self._negative_number_matcher = _NUMBER  # The stock one takes -1e-3 for an option.

    @property
    def flags(self) -> list[str]:
        return list(self._option_string_actions)

    def takes_value(self, flag: str) -> bool:
        action = self._option_string_actions.get(flag)
        return action is not None and action.nargs is None

    def error(self, message: str) -> NoReturn:
        raise UsageError(message, hint=f"see {self.prog} --help")

    def read(self, words: Sequence[str]) -> Namespace:
        options, rest = self.parse_known_args(_joined(self, words))
        while "others" in options and rest and not rest[0].startswith("-"):
            options.others = [*options.others, rest.pop(0)]
        if rest and rest[0].startswith("-"):
            flag = rest[0].partition("=")[0]
            hint = did_you_mean(flag, self.flags) or f"see {self.prog} --help"
            raise UsageError(f"{self.prog} has no option '{flag}'", hint=hint)
        if rest:
            self.error(f"{self.prog} reads one file, so '{rest[0]}' is one too many")
        if options.formula is not None and options.file is not None:
            self.error("give a file or -e FORMULA, not both")
        is_function = "others" in options and re.search(r"\.py(:|$)", options.file or "")
        if options.formula is None and options.arguments and not is_function:
            self.error("--arg declares an argument of -e FORMULA, and there is no formula")
        return options


def _joined(parser: _Parser, words: Sequence[str]) -> list[str]:
    """Keeps argparse from taking the formula `-x` for an option, and `-inf` for `-i nf`."""
    joined: list[str] = []
    for word in words:
        if joined and joined[-1] in ("-e", "--formula") and word not in parser.flags:
            joined[-1] = f"--formula={word}"
        else:
            joined.append(word.upper() if word in ("-inf", "-infinity") else word)
    return joined


def _checked(kind: Callable[[str], Any], least: int, wanted: str) -> Callable[[str], Any]:
    def convert(text: str) -> Any:
        try:
            if least <= (value := kind(text)) < float("inf"):
                return value
        except ValueError:
            pass
        raise ArgumentTypeError(f"'{text}' is not {wanted}")

    return convert


_COUNT = _checked(int, 1, "a whole number from 1 up")
_TOLERANCE = _checked(float, 0, "a number from 0 up")


def _size(text: str) -> tuple[str | None, tuple[int, ...]]:
    if not (match := re.fullmatch(r"(?:(.+)=)?(\d{1,14}(?:[x,]\d{1,14})*)", text)):
        raise ArgumentTypeError(f"'{text}' is neither a size such as 1000 nor ARG=128x256")
    shape = tuple(map(int, re.split("[x,]", match[2])))
    if match[1] is None and len(shape) > 1:
        raise ArgumentTypeError(f"say whose shape '{text}' is, as in in0={text}")
    return match[1], shape


def _grid(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"\d{1,9}([x,]\d{1,9}){0,2}", text):
        raise ArgumentTypeError(f"'{text}' is not a grid such as 64 or 8x4x2")
    return tuple(map(int, re.split("[x,]", text)))


def _command(name: str, target: str, prog: str = "", epilog: str | None = None) -> _Parser:
    parser = _Parser(prog or f"hfusion {name}", _COMMANDS[name][0], epilog=epilog)
    parser.set_defaults(command=name)
    add = parser.add_argument
    add("file", metavar="FILE", nargs="?", help="MLIR text; - is standard input")
    add("-e", "--formula", metavar="TEXT", help="a formula, in place of FILE")
    add(
        "--arg",
        dest="arguments",
        metavar="DECL",
        action="append",
        default=[],
        help="an argument of the formula, such as 'x: f16[?]'",
    )
    add("--target", metavar="T", help=f"{_TARGETS}\n(default: the module's own, or {target})")
    for when in "before", "after":
        meaning = f"print the module to standard error {when} each pass"
        add(f"--mlir-print-ir-{when}-all", action="store_true", help=meaning)
    if name != "opt":
        add("--entry", metavar="F", help="the function, if the file has several")
        add("--fast-math", action="store_true", help="trade the last bits for speed")
    return parser


def _run() -> _Parser:
    parser = _command("run", "the backend's")
    add = parser.add_argument
    add(
        "-i",
        "--input",
        dest="inputs",
        metavar="IN",
        nargs="+",
        action="extend",
        default=[],
        help="the arguments in order: .npy files and numbers, or one .npz;\n"
        "or some by name: x=a.npy p=2.5 (default: seeded random values)",
    )
    add(
        "--size",
        dest="sizes",
        metavar="N",
        type=_size,
        action="append",
        default=[],
        help="the dynamic sizes of drawn inputs; or one shape: x=128x256",
    )
    add(
        "--seed", metavar="N", type=_checked(int, 0, "a whole number"), default=0, help="default: 0"
    )
    add("-o", "--output", metavar="OUT", help="an .npz file, or .npy for a single output")
    add(
        "--backend",
        metavar="B",
        default="auto",
        help="auto, numpy, native, ascendc-sim or reference",
    )
    add("--threads", metavar="N", type=_COUNT, help="default: one for each core")
    add(
        "--grid",
        metavar="XxYxZ",
        type=_grid,
        help="launch a Triton kernel, given its own arguments",
    )
    add("--sanitize", action="store_true", help="refuse bad accesses, undefined results and races")
    add("--check", action="store_true", help="compare with the reference interpreter")
    add("--rtol", metavar="R", type=_TOLERANCE, help="the relative tolerance of --check")
    add("--atol", metavar="A", type=_TOLERANCE, help="the absolute tolerance of --check")
    add("--time", action="store_true", help="report the time of a run, and GB/s")
    add(
        "--profile",
        action="store_true",
        help="count the work of the Ascend C on the CPU model, by source line",
    )
    return parser


def _emit() -> _Parser:
    parser = _command("emit", "ascend910b", epilog=_VARIANTS)
    parser.set_defaults(others=[])
    add = parser.add_argument
    add("--name", metavar="N", help="the operator's name (default: the first function's)")
    add("-o", "--output", metavar="DIR", help="where to write the files (default: print them)")
    add("--check", action="store_true", help="then run the project's test on the CPU model")
    add("--tile-elements", metavar="N", type=_COUNT, help="default: the most that fit UB")
    add("--high-precision-power", action="store_true", help="the 950's more accurate Power")
    return parser


def _explain() -> _Parser:
    parser = _command("explain", "cpu")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--json", action="store_true", help="every fact, for tools")
    add("--html", action="store_true", help="one self-contained page, with the graph")
    output = "default: standard output; a name in .html or .json chooses that format"
    parser.add_argument("-o", "--output", metavar="OUT", help=output)
    parser.add_argument("--size", metavar="N", type=_COUNT, help="stands for every dynamic size")
    return parser


def _sim() -> _Parser:
    usage = "hfusion sim FILE... [options] [-- ARGS]\n       hfusion sim FOLDER [IN...] [options]"
    epilog = "ARGS go to the program's main. This runs your C++, and is no sandbox."
    parser = _Parser("hfusion sim", _COMMANDS["sim"][0], usage=usage, epilog=epilog)
    parser.set_defaults(command="sim", file=None, formula=None)
    add = parser.add_argument
    add("files", metavar="FILE", nargs="+", help="a program's files, or an operator's folder")
    inputs = "an operator's inputs in order, as .npy files; or by name, as attributes are: n=2"
    add("-i", "--input", dest="inputs", metavar="IN", nargs="+", action="extend", help=inputs)
    add("-o", "--output", metavar="OUT", help="an .npz file, or .npy for a single output")
    add("--name", metavar="N", help="the operator, if the folder has several")
    add("--target", metavar="T", help="ascend910b, ascend910_93, ascend950 or ascend310p")
    many: dict[str, Any] = {"action": "append", "default": []}
    add("-I", dest="include_dirs", metavar="DIR", help="a folder of headers", **many)
    add("-D", dest="defines", metavar="NAME=VALUE", help="a macro", **many)
    add("--strict", action="store_true", help="stop at what is otherwise a warning")
    add("--profile", action="store_true", help="count the kernels' work, by line")
    return parser


def _opt(prog: str = "") -> _Parser:
    parser = _command("opt", "cpu", prog, _PASS_FLAGS)
    add = parser.add_argument
    add("-o", "--output", metavar="OUT", help="default: standard output")
    add(
        "-p",
        "--pass-pipeline",
        "--passes",
        dest="pipelines",
        metavar="P",
        action="append",
        default=[],
        help="a,b{x=1} or builtin.module(func.func(a,b{x=1}))",
    )
    add("--split-marker", help=SUPPRESS)
    switches = {
        "--split-input-file": f"treat each part between '{SPLIT_MARKER}' lines as a file",
        "--verify-diagnostics": "hold errors and warnings to the expected-* comments",
        "--verify-each": "verify after every pass, and not only after the last",
        "--allow-unregistered-dialect": "read unknown ops in the generic form",
        "--mlir-print-op-generic": "print the generic form",
        "--mlir-print-debuginfo": "print each op's location",
        "--print-llvm": "print the LLVM IR of each variant that vec-specialize made",
        "--mlir-timing": "report the time of each pass",
        "--mlir-disable-threading": "passes always run on one thread",
        "--list-passes": "list the passes and pipelines",
    }
    for flag, meaning in switches.items():
        add(flag, action="store_true", help=meaning)
    add("--version", action="version", version=f"hfusion-py {__version__}")
    return parser


_COMMANDS: dict[str, tuple[str, Callable[[], _Parser]]] = {
    "run": ("Compile a function and run it on this machine.", _run),
    "emit": ("Print functions as one Ascend C operator.", _emit),
    "explain": ("Show the kernels that a function becomes, and why.", _explain),
    "opt": ("Run passes on a module and print it, as mlir-opt does.", _opt),
    "sim": ("Build an Ascend C program or operator, and run it on the CPU model.", _sim),
}


def parse_main(words: Sequence[str]) -> Namespace:
    if words and words[0] == "opt":
        return parse_opt(words[1:], "hfusion opt")
    if words and words[0] == "sim":
        end = words.index("--") if "--" in words else len(words)
        options = Namespace(words=words[end + 1 :], inputs=[])
        _sim().parse_intermixed_args(words[1:end], options)
        if Path(options.files[0]).is_dir():
            options.inputs = [*options.files[1:], *options.inputs]
        return options
    if words and words[0] in _COMMANDS:
        parser = _COMMANDS[words[0]][1]()
        options = parser.read(words[1:])
        if options.file is None and options.formula is None:
            parser.error("give a FILE (before any -i), - for standard input, or -e FORMULA")
        return options
    listing = "\n".join(f"  {name:<9}{summary}" for name, (summary, _) in _COMMANDS.items())
    parser = _Parser(
        "hfusion",
        f"A compiler for HFusion, the MLIR dialect of Ascend NPUs.\n\ncommands:\n{listing}",
        usage="hfusion COMMAND [FILE] [options]; hfusion COMMAND --help lists the options",
        epilog=_EXAMPLES,
    )
    parser.add_argument("--version", action="version", version=f"hfusion-py {__version__}")
    parser.parse_known_args(words)
    listed = f"the commands are {', '.join(_COMMANDS)}; see hfusion --help"
    if not words or words[0].startswith("-"):
        raise UsageError("a command must come first", hint=listed)
    hint = did_you_mean(words[0], _COMMANDS) or listed
    raise UsageError(f"there is no command '{words[0]}'", hint=hint)


def parse_opt(words: Sequence[str], prog: str = "hfusion-opt") -> Namespace:
    parser = _opt(prog)
    return parser.read(list(_in_argparse_style(parser, words)))


def _in_argparse_style(parser: _Parser, words: Sequence[str]) -> Iterator[str]:
    """Rewrites mlir-opt's spellings: `-verify-each` gets two dashes, and `--cse` is a pass."""
    previous, flags = "", [flag for flag in parser.flags if flag != "--split-marker"]
    for word in words:
        match = re.fullmatch(r"--?([A-Za-z][\w-]+)(?:=(.*))?", word, re.DOTALL)
        if match is None or parser.takes_value(previous):
            previous = word
            yield word
            continue
        name, value = match.groups()
        previous = f"--{name}" if value is None else ""
        if name == "split-input-file" and value:
            yield from ("--split-input-file", f"--split-marker={value}")
        elif f"--{name}" in flags:
            yield f"--{name}" if value is None else f"--{name}={value}"
        elif hint := did_you_mean(f"--{name}", flags, cutoff=0.92):
            raise UsageError(f"{parser.prog} has no option '--{name}'", hint=hint)
        elif name.startswith(_MLIR_OPTIONS):
            message = f"'--{name}' is an option of mlir-opt that is not supported"
            raise UsageError(message, hint=f"see {parser.prog} --help")
        else:
            yield f"--passes={name}{{{value}}}" if value else f"--passes={name}"
