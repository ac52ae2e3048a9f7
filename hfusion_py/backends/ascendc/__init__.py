"""Ascend C: the kernel printer, the host files and a CPU model of the API."""
