"""PM-HRec: hashtag recommendation by pattern mining (Belhadi et al., 2020)."""

from tagcast.models.pmhrec.miner import top_k_patterns
from tagcast.models.pmhrec.patterns import mine_patterns

__all__ = ["mine_patterns", "top_k_patterns"]
