"""`--jobs` and `--scheduler`, as every job takes them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from tamis.cli.reading import Reading, reading
from tamis.core.errors import InputError
from tamis.core.files import StrPath
from tamis.core.units import parse_count

if TYPE_CHECKING:
    from tamis.core.needs import Needs
    from tamis.pipeline.step import Pipeline
    from tamis.scale.spread import Spread
    from tamis.sources.reader import Reader


@dataclass(frozen=True, kw_only=True)
class Spreading:
    """Where a job runs."""

    jobs: int | None = None
    """Use this many of this machine's cores, and merge what they find."""
    scheduler: str | None = None
    """Use the Dask cluster at this address. Its workers must see the files at the same paths."""

    @property
    def spreads(self) -> bool:
        """Whether there is more than one worker."""
        several = self.jobs is not None and parse_count(self.jobs, "--jobs") > 1
        return several or self.scheduler is not None

    def refuse(self, **in_order: object) -> None:
        """Refuse options that need the rows in their order."""
        for name in (name for name, given in in_order.items() if given and self.spreads):
            raise InputError(
                f"--{name.replace('_', '-')} needs the rows in order, so it cannot go with "
                "--jobs or --scheduler"
            )

    def by_file(self, sources: Sequence[str], least: int) -> bool:
        """Tell whether workers read files of their own, which on local cores takes `least`."""
        from tamis.scale.spread import is_file

        if self.scheduler is not None:
            return True
        return len(sources) >= least and all(map(is_file, sources))

    @contextmanager
    def reading(
        self,
        sources: Sequence[str],
        needs: Needs,
        options: Reading | None,
        outputs: Sequence[StrPath | None],
    ) -> Iterator[Spread]:
        """Like `reading`, for files that workers read."""
        from tamis.scale.spread import Spread
        from tamis.scale.workers import workers_for

        with (
            workers_for(self.jobs, self.scheduler) as workers,
            reading(sources, needs, options, outputs, partial(Spread, workers)) as spread,
        ):
            assert isinstance(spread, Spread)
            yield spread

    def mine(
        self,
        pipeline: Pipeline,
        sources: Sequence[str],
        options: Reading | None,
        outputs: Sequence[StrPath | None],
    ) -> tuple[Reader, int]:
        """Mine the sources into a pipeline. Return their reader, and how many parts were merged."""
        from tamis.scale.mining import check_order, mine_dealt, mine_files
        from tamis.scale.workers import Cores

        check_order(pipeline)
        needs = pipeline.task.needs(pipeline.miner)
        if self.by_file(sources, least=self.jobs or 1):
            with self.reading(sources, needs, options, outputs) as spread:
                return spread, mine_files(pipeline, spread)
        with reading(sources, needs, options, outputs) as reader:
            return reader, mine_dealt(pipeline, reader, Cores(self.jobs or 1).parts)
