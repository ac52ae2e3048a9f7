"""How compiled code shares out the tasks of a launch, or the programs of a grid."""

from collections.abc import Callable

from hfusion_py.backends.native.ir import INDEX, Value, select


def take_tasks(
    counter_of: Callable[[Value], Value],
    seat: Value,
    threads: Value,
    tasks: Value,
    run: Callable[[Value], object],
) -> None:
    """Writes the loop in which thread number `seat` runs tasks, until none is left.

    Each thread has a stretch of the tasks, and helps with the others' when it is done. So two
    threads seldom fault in the same page of a fresh output, and a late thread holds nobody up.
    `counter_of(thread)` is the address of a word, zero at first, that counts claims on a stretch.
    """
    code = seat.code

    def stretch(turn: Value, _: list[Value]) -> list[Value]:
        owner = select(turn < threads, turn, turn - threads)
        first, end = tasks * owner / threads, tasks * (owner + 1) / threads

        def claim() -> list[Value]:
            return [first + code.emit(INDEX, f"atomicrmw add {counter_of(owner)}, i64 1 seq_cst")]

        def advance(state: list[Value]) -> list[Value]:
            run(state[0])
            return claim()

        code.repeat(claim(), lambda state: state[0] < end, advance)
        return []

    code.loop(seat, seat + threads, stretch)
