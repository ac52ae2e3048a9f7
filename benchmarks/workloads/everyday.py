"""Array programs outside language models, for benchmarks/everyday.py. `<N` bounds an index."""

import numpy as np

KERNELS = {}


def case(*specs):
    def register(function):
        KERNELS[function.__name__] = function, specs
        return function

    return register


@case("f32[1024,4096]")
def sort_rows(x):
    return np.sort(x, -1)


@case("f32[1024,1000]")
def argsort_rows(x):
    return np.argsort(x, axis=-1, stable=True)


@case("f32[2048,2048]")
def jacobi(a):
    return 0.2 * (a[1:-1, 1:-1] + a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:])


@case("f32[16,64,56,56]")
def max_pool(x):
    return x.reshape(16, 64, 28, 2, 28, 2).max((3, 5))


@case("f32[16,64,56,56]")
def nchw_to_nhwc(x):
    return np.transpose(x, (0, 2, 3, 1)) * 2


@case("f32[16,64,56,56]")
def batch_norm(x):
    m = x.mean((0, 2, 3), keepdims=True)
    return (x - m) / np.sqrt(((x - m) ** 2).mean((0, 2, 3), keepdims=True) + 1e-5)


@case("u8[1080,1920,3]")
def grey(x):
    x = x.astype(np.float32)
    return (0.299 * x[..., 0] + 0.587 * x[..., 1] + 0.114 * x[..., 2]).astype(np.uint8)


@case("f32[1000000,3]")
def unit_vectors(x):
    return x / np.sqrt((x * x).sum(-1, keepdims=True))


@case("f32[20000,16]", "f32[64,16]")
def nearest(x, c):
    return ((x[:, None] - c[None]) ** 2).sum(-1).argmin(1)


@case("f64[2000000]", "f64[2000000]")
def haversine(a, b):
    return 2 * np.arcsin(
        np.sqrt(np.clip(np.sin(a / 2) ** 2 + np.cos(a) * np.cos(b) * np.sin(b / 2) ** 2, 0, 1))
    )


@case("f32[4096,1024]")
def cumsum_down(x):
    return np.cumsum(x, 0)


@case("f32[4096,1024]")
def softmax_down(x):
    e = np.exp(x - x.max(0, keepdims=True))
    return e / e.sum(0, keepdims=True)


@case("f32[500000,7]")
def softmax_7(x):
    e = np.exp(x - x.max(1, keepdims=True))
    return e / e.sum(1, keepdims=True)


@case("f32[8,32,64,64]")
def upsample(x):
    return np.repeat(np.repeat(x, 2, 2), 2, 3)


@case("f32[2048,2048]")
def roll_flip(x):
    return np.roll(x, 5, 1) + x[::-1, ::-1]


@case("f32[2048,2048]")
def reflect_pad(x):
    return np.pad(x, 3, mode="reflect") * 2


@case("i32[4000000]")
def int_div(x):
    return x // 7 + x % 13


@case("f32[2048,2048]")
def symmetrise(x):
    return (x + x.T) / 2


@case("f32[4000000]")
def mean_std(x):
    return x.mean(), x.std()


@case("f32[8,32,56,56]", "f32[32,3,3]")
def depthwise(x, w):
    return sum(
        x[:, :, i : i + 54, j : j + 54] * w[:, i, j][:, None, None]
        for i in range(3)
        for j in range(3)
    )


@case("f32[100000]", "i64[4000000]<100000", "f32[4000000]")
def scatter_add(total, at, values):
    np.add.at(total, at, values)


@case("f32[4000000]")
def sort_long(x):
    return np.sort(x)


@case("f32[8,32,112,112]")
def max_pool_overlapping(x):
    return np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))[:, :, ::2, ::2].max((-2, -1))


@case("f32[400000,9]")
def median_of_9(x):
    return np.sort(x, -1)[:, 4]


@case("f32[32,100000]")
def top_1000(x):
    return np.sort(x, -1)[:, -1000:]


@case("f32[8,64,64,64]")
def pixel_shuffle(x):
    return x.reshape(8, 16, 2, 2, 64, 64).transpose(0, 1, 4, 2, 5, 3).reshape(8, 16, 128, 128)


@case("u8[64,3,224,224]")
def planes_to_pixels(x):
    return np.transpose(x, (0, 2, 3, 1)).copy()


@case("u8[2048,2048]", "u8[256]")
def lookup_table(x, table):
    return table[x]


@case("f32[4000001]")
def median_long(x):
    return np.partition(x, len(x) // 2)[len(x) // 2]


@case("u8[540,960,3]")
def upsample_rgb(x):
    return np.repeat(np.repeat(x, 2, 0), 2, 1)


@case("u8[1080,1920,3]", "u8[1080,1920,1]")
def add_alpha(rgb, alpha):
    return np.concatenate([rgb, alpha], -1)


@case("f32[100000,3]", "i64[1000000]<100000")
def gather_points(points, at):
    return points[at]


@case("u8[256,3]", "u8[1080,1920]")
def palette(colours, x):
    return colours[x]


@case("f32[100000,4,4]", "f32[100000,4,4]")
def compose_transforms(a, b):
    return a @ b


@case("f64[1000000]", "f64[1000000]")
def power_f64(x, y):
    return np.abs(x) ** y
