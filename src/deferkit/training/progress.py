"""Messages on standard error, from the first rank alone."""

from rich.console import Console

from deferkit import parallel


def tell(message: str) -> None:
    if parallel.rank() == 0:
        Console(stderr=True).print(message, markup=False, highlight=False, soft_wrap=True)
