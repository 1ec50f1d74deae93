"""Row tiles of a grouped GEMM. Exported pickers embed this source, so it uses `math` alone."""

import math


def expert_tiles(counts: tuple[int, ...] | None, tokens: int, topk: int, experts: int, block: int) -> float:
    """Sum over experts of ceil(rows / block): exact given `counts`, else its mean under random routing."""
    if counts:
        return -sum([-rows // block for rows in counts])
    share = min(topk / experts, 1.0)
    mean = tokens * share
    if share == 1.0:
        return experts * -(-tokens // block)
    deviation = math.sqrt(mean * (1 - share))
    if deviation > block:
        # The last tile's fill is as good as uniform.
        return experts * (mean + (block - 1) / 2) / block
    # E[ceil(rows / block)] is the sum over j of P(rows > j * block); the binomial's tail is near normal.
    first = max(1, int((mean - 4 * deviation) / block))
    tiles = first - (1 - share) ** tokens
    for edge in range(int(first * block), int(min(tokens, mean + 4 * deviation + 1)), int(block)):
        tiles += 0.5 * math.erfc((edge + 0.5 - mean) / (deviation * 2**0.5))
    return experts * tiles
