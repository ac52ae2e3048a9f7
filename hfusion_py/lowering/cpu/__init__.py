"""How a CPU walks a kernel: tiles and slots for numpy, tasks and variants for native."""
