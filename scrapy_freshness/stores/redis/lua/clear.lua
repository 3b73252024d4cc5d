#!lua flags=allow-oom
-- Emptying the log keeps its last id, so that no later entry can pass for a marked one.
redis.call('UNLINK', summaries, records, links, responses, queue, leases)
redis.call('XTRIM', log, 'MAXLEN', 0)
redis.call('XADD', log, '*', 'keys', '')
