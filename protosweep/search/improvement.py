"""Where the model expects the most of a new configuration."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import scipy

from protosweep.search.model import SeedModel
from protosweep.search.trials import Values
from protosweep.search_spaces.coordinates import Coordinates
from protosweep.statistics.ranking import pareto_front

AT_RANDOM, PARENTS, CHILDREN = 512, 8, 24  # candidates
STEPS = (0.3, 0.15, 0.05, 0.02)  # how far a child lies from its parent in each round, as a share of an axis
DARING = 2  # times the model's sd. With its own, the search stays too long on the first hill that it finds
LEAST_GAP = 0.009  # on some axis, from all that were tried. Anything nearer would only be one more seed of that
MAX_BOXES = 500
FAR = 1e3  # infinity, on the scale of normal scores


def promising(
    models: Sequence[SeedModel],
    coordinates: Coordinates,
    under_way: Sequence[Sequence[float]],
    generator: np.random.Generator,
) -> Iterator[Values]:
    """Configurations by their expected improvement, the highest first. There is a model for each objective.

    The candidates are random places and those that were tried. In each round, the best get children nearby.
    """
    predictors = [model.predictor(under_way) for model in models]
    # What is under way counts as reached, or all workers would go to the same place.
    reached = np.transpose([model.beliefs(under_way).means for model in models])
    boxes = open_boxes(reached, reached.min(0))

    def worth(positions: np.ndarray) -> np.ndarray:
        predictions = [predict(positions) for predict in predictors]
        return expected_improvement([(means, DARING * sds) for means, sds in predictions], boxes)

    tried = np.vstack([models[0].positions, *under_way])
    places = coordinates.snapped(generator.random((AT_RANDOM, tried.shape[1])) * coordinates.lengths())
    places = np.vstack([places, tried])
    worths = worth(places)
    for step in STEPS:
        parents = places[np.argsort(-worths, kind="stable")[:PARENTS]]
        children = coordinates.snapped(_nearby(np.repeat(parents, CHILDREN, 0), step, coordinates, generator))
        places, first = np.unique(np.vstack([places, children]), axis=0, return_index=True)
        worths = np.concatenate([worths, worth(children)])[first]
    is_new = scipy.spatial.distance.cdist(places, tried, "chebyshev").min(1) > LEAST_GAP
    return (coordinates.values_at(places[place]) for place in np.argsort(-worths, kind="stable") if is_new[place])


def _nearby(places: np.ndarray, step: float, coordinates: Coordinates, generator: np.random.Generator) -> np.ndarray:
    """About two axes of each change. An ordered one moves by about `step` or to a neighbour, and another anywhere."""
    moves = generator.normal(size=places.shape) * np.maximum(step, coordinates.spacings())
    anywhere = generator.random(places.shape) * coordinates.lengths()
    changes = generator.random(places.shape) < 2 / (places.shape[1] + 1)
    return np.where(changes, np.where(coordinates.are_ordered(), places + moves, anywhere), places)


def open_boxes(points: np.ndarray, least: np.ndarray) -> np.ndarray:
    """[box, low or high, objective]: they fill the region above `least` that none of the `points` matches or beats."""
    front = points[pareto_front(points.tolist())]
    if len(least) == 1:
        return np.array([[[np.max(front, initial=least[0])], [FAR]]])
    most = math.ceil(MAX_BOXES ** (1 / (len(least) - 1)))
    front = front[:: math.ceil(len(front) / most) or 1]
    # It is cut into slices at each point's first objective. The points further along bound each slice.
    edges, boxes = [FAR, *front[:, 0], least[0]], []
    for count in range(len(front) + 1):
        for low, high in open_boxes(front[:count, 1:], least[1:]):
            boxes.append([[edges[count + 1], *low], [edges[count], *high]])
    return np.array(boxes)


def expected_improvement(predictions: Sequence[tuple[np.ndarray, np.ndarray]], boxes: np.ndarray) -> np.ndarray:
    """The volume of the boxes that each candidate is expected to beat, from each objective's means and sds.

    With one objective, that is by how much it is expected to exceed the best.
    """
    volumes = np.ones((len(predictions[0][0]), len(boxes)))
    for objective, (means, sds) in enumerate(predictions):
        levels, places = np.unique(boxes[..., objective], return_inverse=True)
        lead = (means[:, None] - levels) / sds[:, None]
        excess = sds[:, None] * (lead * scipy.special.ndtr(lead) + np.exp(-(lead**2) / 2) / math.sqrt(2 * math.pi))
        volumes *= excess[:, places[:, 0]] - excess[:, places[:, 1]]
    return volumes.sum(1)
