"""The registries of fusion's candidate sources and feature groups."""

from tagcast.models.fusion.candidates.cooccurrence import CooccurrenceSource
from tagcast.models.fusion.candidates.embeddings import EmbeddingSource
from tagcast.models.fusion.candidates.history import HistorySource
from tagcast.models.fusion.candidates.mentions import MentionSource
from tagcast.models.fusion.candidates.neighbors import NeighborSource
from tagcast.models.fusion.candidates.ngrams import NgramSource
from tagcast.models.fusion.candidates.phrases import PhraseSource
from tagcast.models.fusion.candidates.pmhrec import PmHRecSource
from tagcast.models.fusion.candidates.seasonal import SeasonalSource
from tagcast.models.fusion.candidates.trending import TrendingSource
from tagcast.models.fusion.components import CandidateSource, FeatureGroup
from tagcast.models.fusion.features.calendar import CalendarFeatures
from tagcast.models.fusion.features.cooccurrence import CooccurrenceFeatures
from tagcast.models.fusion.features.embeddings import EmbeddingFeatures, EmbeddingScore
from tagcast.models.fusion.features.history import HistoryFeatures
from tagcast.models.fusion.features.keyword_links import KeywordLinkFeatures
from tagcast.models.fusion.features.lexical import HashedLinearModel
from tagcast.models.fusion.features.neighbors import NeighborFeatures
from tagcast.models.fusion.features.ngrams import NgramFeatures
from tagcast.models.fusion.features.omissions import OmissionFeatures
from tagcast.models.fusion.features.phrases import PhraseFeatures, PhraseProbability
from tagcast.models.fusion.features.similar_users import SimilarUserFeatures
from tagcast.models.fusion.features.tag_positions import TagPositionFeatures
from tagcast.models.fusion.features.tag_usage import DecayedCounts, TagUsageFeatures
from tagcast.models.fusion.features.tagging_rate import TaggingRateFeatures

# When the pool is full, the last sources are cut off first.
CANDIDATE_SOURCES: list[type[CandidateSource]] = [
    NeighborSource,
    PhraseSource,
    PmHRecSource,
    EmbeddingSource,
    HistorySource,
    MentionSource,
    CooccurrenceSource,
    TrendingSource,
    SeasonalSource,
    NgramSource,
]
# Computed for the whole pool, and read by both networks.
PRE_RANKER_FEATURE_GROUPS: list[type[FeatureGroup]] = [
    EmbeddingScore,
    DecayedCounts,
    PhraseProbability,
]
# Computed for the reranking candidates only.
FEATURE_GROUPS: list[type[FeatureGroup]] = [
    CooccurrenceFeatures,
    NeighborFeatures,
    HistoryFeatures,
    KeywordLinkFeatures,
    TagUsageFeatures,
    SimilarUserFeatures,
    NgramFeatures,
    PhraseFeatures,
    HashedLinearModel,
    EmbeddingFeatures,
    TagPositionFeatures,
    CalendarFeatures,
    TaggingRateFeatures,
    OmissionFeatures,
]
