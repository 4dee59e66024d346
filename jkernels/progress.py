"""Progress bars for eager loops."""

import contextlib
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def progress_bar(shown: bool, unit: str, total: int | None = None) -> Iterator[Callable[..., None]]:
    """Gives `report(done, **figures)`, which does nothing unless the bar is `shown`."""
    if not shown:
        yield lambda done, **figures: None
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
