"""The passes from tensor IR to a target: fusion, and then what a CPU or an Ascend chip needs."""
