"""`hfusion sim`: whole programs, and each way for one to die."""

import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from hfusion_py.cli import main
from hfusion_py.errors import HFusionError, HFusionWarning
from hfusion_py.simulator.builder import Builder
from hfusion_py.simulator.program import build_program

PROGRAM = Path(__file__).with_name("program.asc")
TEXT = PROGRAM.read_text()
CASES = re.search(r"enum Case { (.*) }", TEXT)[1].split(", ")
# case: the comment on the line at fault, and what the message says
FAULTS = {
    "WILD": ("strays", "on core 0, touched memory that is not its own"),
    "ABORT": ("aborts", r"aborted \(SIGABRT\)"),
    "RECURSE": ("recurses", "ran out of stack"),
    "DIVIDE": ("divides", "division is by zero"),
    "OVERRUN": ("loads", "bytes 0 to 4096 reach outside 'aclrtMalloc at .*', which has 512"),
    "INDEX": ("indexes", "byte 20000 is outside a tensor of 4096"),
    "ASSERTS": ("asserts", "failed: which != ASSERTS: which is 7"),
    "THROWS": ("launches", "aborted"),
    "EXITS": (None, "called exit on core 0"),
    "FREED": ("loads", "outside every tensor"),
    "HOST": ("loads", "outside every tensor"),
}
DOUBTS = {
    "TBUF": ("pads", "no such path for position VECCALC"),
    "LARGE": ("allocates", "need 195584 bytes"),
    "WIDENS": ("widens", "overlaps a source"),
    "SAME": ("stores", "races with core 0"),
}

UTILITIES = """\
device: 0 1 1
too long: 100000 100000
halves: 15872 -2
workspace: 0
rounding up: 3 48 32 0
bits: 52 64 3 61 3 2 -1
casts: 2 3 -3 -2
core: 0 1 1 1 32 188416 188416
types: 1 0
records: 64 128 10
clock: 1
tensor: 96 2 8
mutexes: 1 1
pool: 256 1 188416
DumpTensor: desc=4, core=0, position=GM
[7, 0]
filled: 2.5 2.5 0 7 0
turns: 7123
plan: 16 4 5 6
chip: 48 196352
softmax: 6 64 384 6
pad: 6 64 50 64
sort: 512 0 1
spaces: 1 1 1 1 1 1 1 1 1
"""


def line_of(comment):
    return comment and TEXT[: TEXT.index(f"// {comment}\n")].count("\n") + 1


def words(case):
    return [str(CASES.index(case))]


def command(case, *flags):
    return ["sim", str(PROGRAM), "-D", "VALUE=3", *flags, "--", *words(case)]


@pytest.fixture(scope="module")
def program():
    return build_program(Builder(defines={"VALUE": 3}), [PROGRAM])


def test_a_program_runs_and_is_profiled_by_line(capfd):
    assert main(command("RIGHT", "--profile", "--strict")) == 0
    out, err = capfd.readouterr()
    assert (out.splitlines()[0], err) == ("6 6 256 4096", "")
    assert re.search(rf" 2 +2 +\S*program.asc:{line_of('doubles')} Muls", out)


def test_the_small_calls_of_the_host_and_the_scalar_unit(capfd):
    assert main(["sim", str(PROGRAM.with_name("utilities.asc")), "--strict"]) == 0
    assert capfd.readouterr() == (UTILITIES, "")


def test_a_failing_main_fails_the_command(capfd):
    assert main(command("STATUS")) == 1
    assert "ended with status 3" in capfd.readouterr().err


def test_printing(program, capfd):
    program.run(words("PRINTS"))
    assert capfd.readouterr().out.splitlines()[:3] == [
        "4 <<<and>>> 1.5",
        "DumpTensor: desc=9, core=1, position=UB",
        "[3, 3, ?]",
    ]


@pytest.mark.parametrize("case", FAULTS)
def test_a_death_is_an_error_at_its_line(program, case):
    comment, says = FAULTS[case]
    with pytest.raises(HFusionError, match=says) as raised:
        program.run(words(case))
    place = raised.value.location
    assert (place and place.line) == line_of(comment)


@pytest.mark.parametrize("case", DOUBTS)
def test_what_is_only_unpromised_warns_once_unless_strict(program, case):
    comment, says = DOUBTS[case]
    with pytest.warns(HFusionWarning, match=says) as warned:
        assert program.run(words(case)).status == 0
    assert [warning.message.location.line for warning in warned] == [line_of(comment)]
    with pytest.raises(HFusionError, match=says):
        program.run(words(case), strict=True)


def test_an_endless_kernel_gives_way_to_an_interrupt(program):
    code = f"import sys, hfusion_py.cli; sys.exit(hfusion_py.cli.main({command('LOOPS')}))"
    code = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler); {code}"
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"looping\n"
        process.send_signal(signal.SIGINT)
        assert process.stdout.read() == b""  # So the kernel, which shares the pipe, is gone.
        assert process.wait() == 130


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("AscendC::Mmad(t, t, t, {});", "3:.*the model lacks the cube unit, and so Mmad"),
        ("AscendC::MicroAPI::MaskReg m;", "3:.*the model lacks the 950's register API"),
        ("AscendC::LayerNorm(t, t);", "3:.*the model lacks AscendC::LayerNorm"),
        ("AscendC::Abs(t, t);", "3:.*the model has no form of Abs"),
        ("AscendC::LocalTensor<char*>().GetValue(0);", "3:.*error"),
        ('#include "absent.h"', "3:.*'absent.h' is not on the include path"),
    ],
)
def test_a_compiler_error_points_at_the_users_line(tmp_path, line, says):
    file = tmp_path / "bad.asc"
    file.write_text(f"int main() {{\n  AscendC::LocalTensor<float> t;\n{line}\n}}\n")
    with pytest.raises(HFusionError, match=f"bad.asc:{says}"):
        build_program(Builder(), [file])
