"""Proposes PM-HRec's recommendations."""

from tagcast.models.fusion.components import CandidateSource, ComponentContainer, Query, ScoredTags

_SIZE = 32


class PmHRecSource(CandidateSource):
    """Passes on the top tags of the `pmhrec` model."""

    name = "pmhrec_source"
    list_names = ("pmhrec",)

    def __init__(self, container: ComponentContainer) -> None:
        super().__init__(container)
        self._pmhrec = container.context.get_model("pmhrec")

    def generate_candidates(self, query: Query) -> list[ScoredTags]:
        return [query.compute_once(self.recommend_tags)]

    def recommend_tags(self, query: Query) -> ScoredTags:
        """Return PM-HRec's best tags for each draft of `query`."""
        top_k = self._pmhrec.recommend(query.drafts, _SIZE, query.allowed)
        return top_k.tags, top_k.scores
