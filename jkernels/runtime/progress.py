"""Progress bars for eager loops."""

import contextlib
from collections.abc import Iterator
from typing import Any

from jkernels.runtime.tracing import is_eager


@contextlib.contextmanager
def progress_bar(shown: bool, unit: str, total: int | None = None) -> Iterator[Any]:
    """Gives `report(done, **figures)`, or None unless the bar is to be `shown` and the call is eager."""
    if not shown or not is_eager():
        yield None
        return
    try:
        from tqdm.auto import tqdm
    except ImportError as error:
        raise ImportError("progress=True needs tqdm. Install it with: pip install tqdm") from error

    with tqdm(total=total, unit=f" {unit}") as bar:

        def report(done: int, **figures: float) -> None:
            bar.set_postfix({name: f"{float(value):.3g}" for name, value in figures.items()}, refresh=False)
            bar.update(int(done) - bar.n)

        yield report
