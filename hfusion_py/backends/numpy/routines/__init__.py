"""Fast routines for one step on one tile. Each is held to the meaning in `numerics`.

Start with `routine.py`, the calling convention, and `maps.py`, which picks a function's routine.

Inputs may be strided or read-only and broadcast against `out`. `out` may be strided, and may be one
of the inputs. The caller silences numpy's floating-point warnings.
"""

from hfusion_py.backends.numpy.routines.casts import cast_routine
from hfusion_py.backends.numpy.routines.maps import map_routine
from hfusion_py.backends.numpy.routines.reductions import reduce_routine
from hfusion_py.backends.numpy.routines.routine import UNKNOWN_SCALAR, Routine, Scalar

__all__ = ["UNKNOWN_SCALAR", "Routine", "Scalar", "cast_routine", "map_routine", "reduce_routine"]
