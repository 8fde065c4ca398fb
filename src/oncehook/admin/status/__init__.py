"""How the gateway is doing.

A process keeps `counters` in memory. `metrics` exposes them, `charting` adds them to the store's tallies, and
`overview` reads those back, summed over all nodes.
"""
