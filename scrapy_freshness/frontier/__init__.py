"""One page at a time, from its lease to its commit, and the fleet that shares the pages."""
