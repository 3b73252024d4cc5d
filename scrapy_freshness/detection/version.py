"""One version of a document, read in full."""

from scrapy_freshness.detection import notices
from scrapy_freshness.detection.content import Zone, combine, digest
from scrapy_freshness.detection.fingerprint import Fingerprint, RegionPrint, sketch, total_size
from scrapy_freshness.detection.formats import Reading


class Version:
    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        self.content = content = reading.content
        self.blocks = content.blocks(Zone.MAIN, Zone.MARGIN)
        last = Zone.NOISE if reading.selection.thorough else Zone.TOKEN
        self.regions = [region for region in content.regions if region.zone <= last]
        self.digest = combine([r.digest for r in self.regions if r.zone == Zone.MAIN])
        size = total_size(self.blocks)
        self.notice = notices.recognise(content, reading.document.body, size)
        self.fingerprint = Fingerprint(
            [*map(RegionPrint.of, self.regions)],
            reading.selection,
            content.source,
            content.in_order,
            digest(content.title) >> 31 if content.title else 0,
            digest(content.heading) >> 31 if content.heading else 0,
            "blank" if content.is_empty else self.notice.kind,
            size,
            *sketch(self.blocks),
            sum([len(region.blocks) for region in content.regions if region.zone == Zone.NOISE]),
        )
