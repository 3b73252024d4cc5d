#!lua
-- Gives the log a first entry for marks to name. Running at all shows that the server takes writes.
if redis.call('EXISTS', log) == 0 then redis.call('XADD', log, '*', 'keys', '') end
