"""Shows what a store holds and why the plan is as it is. Nothing here writes to a store."""
