"""`fit` and the `Fit`; accumulators, groups and windows; notes, saving and loading."""
