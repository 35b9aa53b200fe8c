"""The model registry. It is light to import: a model's module loads on first use."""

from __future__ import annotations

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from tagcast.errors import TagcastError

if TYPE_CHECKING:
    from tagcast.models.base import Model

# Every release holds these, and the gate compares them. Of two that tie, the later is preferred.
RELEASE_MODELS = {
    "recent": "tagcast.models.baselines.recent:Recent",
    "pmhrec": "tagcast.models.pmhrec.model:PmHRec",
    "amen": "tagcast.models.amen.model:Amen",
    "fusion": "tagcast.models.fusion.model:Fusion",
}
# These are for experiments and `tagcast.fit` only.
EXPERIMENT_MODELS = {
    "popular": "tagcast.models.baselines.popular:Popular",
    "bll": "tagcast.models.baselines.bll:Bll",
    "neighbors": "tagcast.models.baselines.neighbors:Neighbors",
    "fasttext": "tagcast.models.baselines.fasttext:FastText",
    "ibm1": "tagcast.models.baselines.ibm1:Ibm1",
    "topicwa": "tagcast.models.baselines.topic_wa:TopicWa",
    "tweet2vec": "tagcast.models.baselines.tweet2vec:Tweet2Vec",
    "lstm-attention": "tagcast.models.baselines.lstm_attention:LstmAttention",
    "tplda": "tagcast.models.baselines.tplda:TpLda",
    "hmemn2n": "tagcast.models.baselines.hmemn2n:HMemN2N",
    "ntm": "tagcast.models.baselines.ntm:Ntm",
    "hashtagger": "tagcast.models.baselines.hashtagger:Hashtagger",
    "hashtag-lda": "tagcast.models.baselines.hashtag_lda:HashtagLda",
}


def get_model_class(name: str) -> type[Model]:
    """Import and return the class that is registered as `name`."""
    paths = RELEASE_MODELS | EXPERIMENT_MODELS
    if name not in paths:
        raise TagcastError(f"there is no model {name!r}: choose from {', '.join(paths)}")
    model_class: type[Model] = resolve_name(paths[name])
    return model_class
