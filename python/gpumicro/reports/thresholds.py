"""The share by which a healthy machine's figure moves from run to run, or from card to card.

The samples of one run do not show this. docs/performance.md has the drift that was seen.
"""

GPU_MEMORY = 0.03
GPU_CACHE = 0.1
PEER_LINK = 0.08
HOST_LINK = 0.25
LOADED_LINK = 0.35  # In a soak, where the links compete with each other.
HOST_MEMORY = 0.35
