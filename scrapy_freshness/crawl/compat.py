"""What leans on parts of Scrapy and its plugins that have no public interface."""

import sys
import threading
import weakref
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from types import FrameType
from typing import Any, cast

import scrapy
from scrapy import Request, Spider, signals
from scrapy.commands import ScrapyCommand
from scrapy.core.engine import ExecutionEngine
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.robotstxt import RobotsTxtMiddleware
from scrapy.extensions.throttle import AutoThrottle
from scrapy.http import Response
from scrapy.pipelines.media import MediaPipeline
from scrapy.utils.defer import maybe_deferred_to_future
from scrapy.utils.httpobj import urlparse_cached

from scrapy_freshness.errors import FreshnessError

Handle = Callable[[Any, Request], Any]


def wake(engine: ExecutionEngine) -> None:
    """An idle engine would look at the scheduler only every five seconds."""
    if engine._slot and not engine._slot.closing:
        engine._slot.nextcall.schedule()


def is_closing(engine: ExecutionEngine) -> bool:
    return engine._slot is None or engine._slot.closing is not None


def is_busy(engine: ExecutionEngine) -> bool:
    """Whether a download, its delay, or a pipeline is under way."""
    scraping = engine.scraper.slot
    downloading = any(slot.active for slot in engine.downloader.slots.values())
    return downloading or bool(scraping and scraping.itemproc_size)


def transfers(engine: ExecutionEngine) -> int:
    """How many requests are with their sites, and not waiting for their host's turn."""
    return sum(len(slot.transferring) for slot in engine.downloader.slots.values())


def wrap_downloads(engine: ExecutionEngine, wrapper: Callable[[Handle, Any, Request], Any]) -> None:
    """`wrapper` gets what came of each scheduled request: a response, a failure or a request.

    No signal tells of a failure, of a redirect that is dropped, or that all of a response's items
    are through.
    """
    handle, patched = engine._handle_downloader_output, cast("Any", engine)
    patched._handle_downloader_output = partial(wrapper, handle)


async def start(engine: ExecutionEngine) -> Any:
    """The spider's start requests and items once more, through the spider middlewares."""
    return await engine.scraper.spidermw.process_start()


async def download_unheard(engine: ExecutionEngine, request: Request) -> Response | Request:
    """Download through the middlewares, without the signal that page counts and limits go by."""
    try:
        return await maybe_deferred_to_future(engine.downloader.fetch(request))
    finally:
        wake(engine)


def stats(crawler: Crawler) -> Any:
    """The stats of a crawl that has started. Older Scrapy types them as optional."""
    return crawler.stats


def replace_meta(request: Request, meta: dict[str, Any]) -> None:
    request._meta = meta


def wrap_outputs(engine: ExecutionEngine, wrapper: Callable[[Any, Any], Any]) -> None:
    """`wrapper` gets each callback's or errback's output, and its response or failure."""
    scraper: Any = engine.scraper
    handle = scraper.handle_spider_output_async
    scraper.handle_spider_output_async = lambda output, request, result: handle(
        wrapper(output, result), request, result
    )


def wrap_pipeline_close(
    engine: ExecutionEngine, wrapper: Callable[[Callable[[], Awaitable[None]]], Awaitable[None]]
) -> None:
    """A pipeline that fails to write its buffer at the end is only logged."""
    scraper: Any = engine.scraper
    close = scraper.close_spider_async
    scraper.close_spider_async = lambda: wrapper(close)


def before_engine_stopped(crawler: Crawler, work: Callable[[], Awaitable[None]]) -> None:
    """Ahead of the signal's receivers: Scrapy Cloud's saves the folder that holds the store."""
    manager: Any = crawler.signals
    send = manager.send_catch_log_async

    async def send_later(signal: object, **arguments: Any) -> Any:
        if signal is signals.engine_stopped:
            await work()
        return await send(signal, **arguments)

    manager.send_catch_log_async = send_later


def throttle(extension: AutoThrottle, response: Response, request: Request, spider: Spider) -> None:
    extension._response_downloaded(response, request, spider)


def note_start_crawled(middleware: RobotsTxtMiddleware) -> None:
    middleware._start_request_crawled = True


def hide_proxy(request: Request) -> None:
    """From scrapy-rotating-proxies, which would judge an unused proxy by a stored response."""
    if request.meta.get("_rotating_proxy"):
        request.meta["_rotating_proxy"] = False


def show_proxy(request: Request) -> None:
    if request.meta.get("_rotating_proxy") is False:
        request.meta["_rotating_proxy"] = True


def hide_from_zyte_limit(crawler: Crawler, is_hidden: Callable[[Request], bool]) -> None:
    """scrapy-zyte-api counts towards ZYTE_API_MAX_REQUESTS every request that passes its middleware
    and has API parameters. The middleware finds none in a hidden request.
    """
    cls = getattr(sys.modules.get("scrapy_zyte_api"), "ScrapyZyteAPIDownloaderMiddleware", None)
    if parser := getattr(cls and crawler.get_downloader_middleware(cls), "_param_parser", None):
        parse = parser.parse
        parser.parse = lambda request: None if is_hidden(request) else parse(request)


def browser_context(engine: ExecutionEngine, request: Request) -> tuple[Any, Any]:
    """The handler of scrapy-playwright that has downloaded a request, and the context that it used.

    The context is None if it is closed, or if another handler took the request.
    """
    name = request.meta.get("download_handler") or urlparse_cached(request).scheme
    handler: Any = engine.downloader.handlers._handlers.get(name)
    if hasattr(handler, "_get_fallback_handler"):  # scrapy-zyte-api's stands in front of it
        handler = handler._get_fallback_handler(request)
    wrapper = getattr(handler, "context_wrappers", {}).get(request.meta.get("playwright_context"))
    return handler, wrapper and wrapper.context


async def browser_cookies(handler: Any, context: Any) -> list[dict[str, Any]]:
    """The cookies of a context. On Windows, Playwright has an event loop on another thread."""
    cookies: list[dict[str, Any]] = await handler._maybe_future_from_coro(context.cookies())
    return cookies


def wrap_pipelines(engine: ExecutionEngine, wrapper: Callable[[Any, Any], Awaitable[Any]]) -> None:
    """No signal tells which item a pipeline has made another of."""
    pipelines: Any = engine.scraper.itemproc
    pipelines.process_item_async = partial(wrapper, pipelines.process_item_async)


def watch_media(engine: ExecutionEngine, on_failure: Callable[[], None]) -> None:
    """A media pipeline only logs a file that has failed, and passes its item on without it."""

    def completed(original: Callable[..., Any], results: Any, *others: Any) -> Any:
        # A file that lies off site is left out on purpose.
        errors = (type(result.value) for ok, result in results if not ok)
        if any(error.__name__ != "_MediaRequestFiltered" for error in errors):
            on_failure()
        return original(results, *others)

    pipelines: Any = engine.scraper.itemproc.middlewares
    for pipeline in (each for each in pipelines if isinstance(each, MediaPipeline)):
        cast("Any", pipeline).item_completed = partial(completed, pipeline.item_completed)


def has_pipelines(crawler: Crawler) -> bool:
    priorities = crawler.settings.getwithbase("ITEM_PIPELINES").values()
    return any(priority is not None for priority in priorities)


def untie_selector(response: Response) -> None:
    """A response and its selector hold each other, so parsed pages would pile up until a full
    garbage collection. With a large plan in memory that is rare, and the pile is hundreds of MB.
    """
    selector = getattr(response, "_cached_selector", None)
    if selector is not None and scrapy.version_info < (2, 20):  # which unties them itself
        selector.response = weakref.proxy(response)


def excuse_from_size_limit(engine: ExecutionEngine, response: Response) -> None:
    """From Scrapy 2.20, downloads pause while the responses in memory are too large.

    A request that is held back keeps alive the response that its callback or its meta may hold.
    That must not stall the crawl.
    """
    manager: Any = engine.downloader.middleware

    def widen(size: int) -> None:
        manager._max_active_size += size

    if getattr(manager, "_max_active_size", 0):
        widen(len(response.body))
        weakref.finalize(response, widen, -len(response.body))


def running_command() -> str | None:
    """The name of the `scrapy` command at work. The shell crawls outside the main thread."""
    for frame in _frames(sys._current_frames().get(threading.main_thread().ident or 0)):
        if frame.f_code.co_name == "run":
            command = frame.f_locals.get("self")
            if isinstance(command, ScrapyCommand):
                return frame.f_globals["__name__"].rpartition(".")[2] or None
    return None


def spider_arguments(crawler: Crawler) -> dict[str, Any]:
    """As given to `crawl`: a spider with its own `__init__` need not keep them."""
    for frame in _frames(sys._getframe()):
        names = frame.f_locals if frame.f_code.co_name in ("crawl", "crawl_async") else {}
        if names.get("self") is crawler and "kwargs" in names:
            positional = {str(index): value for index, value in enumerate(names["args"])}
            return {**positional, **names["kwargs"]}
    return {}


def check_engine(engine: ExecutionEngine) -> None:
    """Without one of these the crawl would hang, or lose items in silence."""
    slot = getattr(engine, "_slot", None)
    needed: list[tuple[object, str]] = [
        (engine, "_handle_downloader_output"),
        (engine, "_slot"),
        (slot, "nextcall"),
        (slot, "closing"),
        (engine.scraper, "handle_spider_output_async"),
        (engine.scraper, "close_spider_async"),
        (engine.scraper, "start_itemproc_async"),
        (engine.scraper, "spidermw"),
        (getattr(engine.scraper, "spidermw", None), "process_start"),
        (engine.scraper.itemproc, "process_item_async"),
        (engine.signals, "send_catch_log_async"),
        (Request("data:,"), "_meta"),
    ]
    if extension := engine.crawler.get_extension(AutoThrottle):
        needed.append((extension, "_response_downloaded"))
    for owner, name in needed:
        if not hasattr(owner, name):
            raise FreshnessError(
                f"Scrapy {scrapy.__version__} has no {type(owner).__name__}.{name}, which "
                "scrapy-freshness needs: upgrade scrapy-freshness, or go back to an earlier Scrapy."
            )


def exit_with_failure(crawler: Crawler) -> None:
    """`scrapy crawl` exits with 1 when a crawler ends without a spider, and for little else."""
    crawler.spider = None


def _frames(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back
