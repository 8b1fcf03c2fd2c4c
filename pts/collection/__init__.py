"""`EventStorage`: the same reading methods over a file in memory and over a warehouse."""
