"""Spreads a compiled function over the processes of a Dask cluster."""

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import hfusion_py as hf


@hf.jit(threads=1)  # Dask already keeps every core busy.
def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def main():
    x = da.random.default_rng(0).standard_normal((4000, 256), chunks=(1024, 256)).astype("f4")
    # One program serves blocks of any height. A jitted function compiles for each shape it meets.
    program = hf.compile(softmax.trace("f32[rows, 256]"), threads=1)
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None) as cluster,
        Client(cluster),
    ):
        expected = softmax.__wrapped__(x.compute())
        for function in (softmax, program):
            result = da.map_blocks(function, x, meta=np.empty((0, 0), np.float32)).compute()
            np.testing.assert_allclose(result, expected, rtol=1e-5)
    print(f"{len(result)} rows in {x.npartitions} blocks agree with numpy")


if __name__ == "__main__":
    main()
