"""The end of a run: whose stored items stand in."""

import numpy as np

from scrapy_freshness.frontier.context import Context
from scrapy_freshness.frontier.page import Flag, Keys
from scrapy_freshness.frontier.planner import Planner


def stand_ins(context: Context, planner: Planner) -> Keys:
    """The pages whose items no worker has put out in this run."""
    table = planner.survey.table
    rows = table.rows
    delivered = [context.worker, *context.run.done]
    put_out = (rows["run"] == context.run.id) & np.isin(rows["worker"], delivered)
    has_output = table.has(Flag.HAS_ITEMS) & ~planner.reach.dropped
    # Scrapy fetches the target of several redirects once. So only the latest of them counts.
    rivals = np.flatnonzero(has_output & ~table.has(Flag.START))
    landing = np.where(rows["landing"][rivals] != 0, rows["landing"][rivals], table.keys[rivals])
    order = np.lexsort((rows["attempted"][rivals], put_out[rivals], landing))
    has_output[rivals[order[:-1][np.diff(landing[order]) == 0]]] = False
    return np.sort(table.keys[has_output & table.has(Flag.ITEMS_STORED) & ~put_out])
