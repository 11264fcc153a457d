"""How much memory a build may use, and for what."""

from kdstore.support.arrays import DType
from kdstore.support.resources import available_memory, parse_size

MIN_BUDGET_BYTES = 1_000_000


def memory_budget(memory: str | float | None) -> int:
    if memory is None:
        # A power of two, so that the plan, and with it the file, does not follow every wobble.
        return 1 << max(available_memory() // 2, MIN_BUDGET_BYTES * 2).bit_length() - 1
    budget = parse_size(memory)
    if budget < MIN_BUDGET_BYTES:
        raise ValueError(f'memory must be at least "1MB", not {memory!r}')
    return budget


def step_bytes_within(budget_bytes: int) -> int:
    """How much of a file is written before its pages are let go."""
    return min(budget_bytes // 4, 64 << 20)


def block_bytes_within(budget_bytes: int) -> int:
    """How much input is converted at once. Larger blocks only fall out of the cache."""
    return min(budget_bytes // 32, 8 << 20)


class Budget:
    """How a memory budget is shared out, in records."""

    def __init__(self, budget_bytes: int, record: DType, leafsize: int) -> None:
        size = record.itemsize
        self.block_bytes = block_bytes_within(budget_bytes)
        self.block = max(1, self.block_bytes // size)
        self.sample = max(16, min(budget_bytes // 16 // size, 1 << 21))
        self.keys = budget_bytes // 8 // 16
        # A subtree needs its input, its pages of the file, at most a spare copy, and workspace.
        boxes = 5 * size / leafsize
        self.subtree = int(budget_bytes * 0.75 / (3 * size + boxes + 8))
