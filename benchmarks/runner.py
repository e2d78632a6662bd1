"""Runs jobs one after another. A job that fails is a row in the table, not the end of the run."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace

import torch

from gems.tools import timing

from . import cases, rivals
from .case import Case, Model
from .jobs import GROWTH, Job, Settings
from .measure_model import measure_model
from .measure_op import measure_op
from .measure_startup import measure_startup
from .results import Figure, Result
from .worker import Worker, WorkerError, describe

SHARE_OF_BEST = 0.9  # the target on a GPU, for an op bound by memory


def run_jobs(
    jobs: Sequence[Job], settings: Settings, rival_names: Sequence[str], is_isolated: bool, timeout: float
) -> Iterator[Result]:
    finished: dict[Job, list[Result]] = {}
    with ExitStack() as stack:
        workers = {name: stack.enter_context(Worker(timeout=timeout)) for name in ("gems", *rival_names)}
        for job in jobs:
            try:
                results = (
                    workers["gems"].call(measure, job, settings) if is_isolated else measure(job, settings)
                )
            except Exception as error:
                results = [_failure(job, settings, error)]
            for rival in rival_names:
                if results[0].status != "skipped" and rivals.has_case(rival, job, settings.device):
                    _add_answer(results, rival, _ask(workers[rival], rival, job, settings))
            finished[job] = results
            for position, result in enumerate(results):
                if result.ratio:
                    _compare_with_best(result, settings)
                    _add_scaling(
                        result,
                        job,
                        {key: rows[position] for key, rows in finished.items() if rows[position:]},
                    )
            yield from results


def measure(job: Job, settings: Settings) -> list[Result]:
    case, threads = cases.find(job.name)[1], torch.get_num_threads()
    if job.threads:
        torch.set_num_threads(job.threads)
    try:
        if isinstance(case, Case):
            return [measure_op(case, job, settings)]
        if isinstance(case, Model):
            return measure_model(case, job, settings)
        return [measure_startup(case, job, settings)]
    except Exception as error:
        return [_failure(job, settings, error)]
    finally:
        if job.threads:
            torch.set_num_threads(threads)
        timing.synchronize(settings.device)  # raises if the context is lost, which replaces the process
        _release_memory(settings.device)


def _failure(job: Job, settings: Settings, error: Exception) -> Result:
    return job.result(*[] if settings.force else ["plain"]).failed("error", describe(error))


def _measure_rival(rival: str, job: Job, settings: Settings) -> rivals.Answer:
    answer = rivals.measure_rival(rival, job, settings)
    _release_memory(settings.device)
    return answer


def _release_memory(device: torch.device) -> None:
    """The workers share one GPU, and a large model needs nearly all of it."""
    if device.type != "cpu":
        gc.collect()
        torch.get_device_module(device.type).empty_cache()


def _ask(worker: Worker, rival: str, job: Job, settings: Settings) -> rivals.Answer:
    try:
        answer: rivals.Answer = worker.call(_measure_rival, rival, job, settings)
    except WorkerError as error:
        return rivals.Answer("error", note=str(error))
    return answer


def _add_answer(results: Sequence[Result], rival: str, answer: rivals.Answer) -> None:
    if answer.note:
        results[0].note = f"{results[0].note}; {rival}: {answer.note}".lstrip("; ")
    for result in results:
        result.others[rival] = answer.ratio
        if answer.peak_bytes:
            result.figures.append(Figure(f"{rival}'s peak", answer.peak_bytes / 2**20, " MiB"))


def _compare_with_best(result: Result, settings: Settings) -> None:
    ratios = [ratio for ratio in result.others.values() if isinstance(ratio, float)]
    if ratios and result.ratio and result.ceiling == "bandwidth" and settings.device.type != "cpu":
        result.figures.append(
            Figure("of the best other", result.ratio / max(1.0, *ratios), at_least=SHARE_OF_BEST)
        )


def _add_scaling(result: Result, job: Job, finished: dict[Job, Result]) -> None:
    if job.is_grown:
        base = finished[replace(job, shape=(job.shape[0] // GROWTH, *job.shape[1:]), is_grown=False)]
        if base.ratio:
            result.figures += [
                Figure(f"{side}: time at {GROWTH}x the size", _seconds(result, side) / _seconds(base, side))
                for side in ("gems", "stock")
            ]
    elif job.threads:
        first = next(other for other in finished if replace(other, threads=job.threads) == job)
        if first != job and finished[first].ratio:
            result.figures += [
                Figure(
                    f"{side}: speed over threads={first.threads}",
                    _seconds(finished[first], side) / _seconds(result, side),
                )
                for side in ("gems", "stock")
            ]


def _seconds(result: Result, side: str) -> float:
    times: timing.Times = getattr(result, side)
    has_device_clock = result.stock is not None and result.stock.kernel is not None
    return times.kernel if has_device_clock and times.kernel else times.call
