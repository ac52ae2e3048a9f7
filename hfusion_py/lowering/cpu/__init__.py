"""How a CPU walks a kernel.

The numpy backend has `slots` and `tiles`. For native code, start at `specialize`: `profile`
measures the kernel, `tasks` cuts its space, `variants` chooses its loops, and `rewrite` puts those
choices in the IR.
"""
