"""Every metric, by name, and the space that a collection's settings describe."""

import pkgutil

from nearkit.models.settings import SpaceSettings, split_choice
from nearkit.spaces.space import Space
from nearkit_client.errors import Invalid

# Each is called as Class(settings, parameters), and imported when first asked for.
METRICS = {
    "l2": "euclidean:Euclidean",
    "l1": "norms:Manhattan",
    "linf": "norms:Chebyshev",
    "minkowski": "norms:Minkowski",
    "cosine": "angular:Cosine",
    "dot": "angular:Dot",
    "haversine": "haversine:Haversine",
    "hamming": "bits:Hamming",
    "tanimoto": "bits:Tanimoto",
    "jaccard": "jaccard:Jaccard",
    "levenshtein": "levenshtein:Levenshtein",
}


def make_space(settings: SpaceSettings) -> Space:
    name, parameters = split_choice(settings.metric)
    if name not in METRICS:
        raise Invalid(f"metric: {name!a:.80} is unknown; use one of {', '.join(METRICS)}")
    kind = pkgutil.resolve_name(f"nearkit.spaces.{METRICS[name]}")
    space = kind(settings, kind.Parameters.parse(parameters, "metric"))
    if settings.set_distance is not None:
        space = pkgutil.resolve_name("nearkit.spaces.sets:set_space")(space, settings.set_distance)
    return space
