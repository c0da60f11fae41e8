"""How many clusters there are, and how sure that is."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tamis.jit.lanes import LANES
from tamis.miners.cluster.centres import Centres, Labels
from tamis.miners.cluster.kmeans import Fit, cut, lloyd
from tamis.miners.cluster.one_column import groups_by_column
from tamis.miners.cluster.outliers import NOISY, are_real
from tamis.miners.cluster.separation import by_chance, is_plain, join_touching, separations
from tamis.miners.cluster.silhouette import Trials, try_each_k
from tamis.miners.cluster.ward import Tree

_MOST_FOUND = 256
_MOST_DISTINCT = 32
_CLEAR_KNEE = 0.2
_KNEE_NOISE = 1.2  # over the root of the rows in a cluster
_SHARP_STEP = 4.0
_SURE_STEP = 1.8
_FALL = 1.5
_HALF_TO_DOUBLE = np.array([[0.5], [1], [2]])
_PIECES = 24
_ROWS_A_CLUSTER = 10
_CENTRES_A_PIECE = 12
_LOYALTY = 1.02
_LOYALTY_UNCLEAR = 1.08
_CUT_BELL, _EVEN = 2.9, 3.46  # the separations of a bell's pieces, and of an even spread's
_LAST_BEFORE_A_CUT = 0.3
_CHANCE = 1.5
_RANKED = 3
_GOOD = 0.8  # of the best silhouette or index

_Curve = NDArray[np.float64]
"""The squared error of 1, 2, … clusters."""


def find_clusters(centres: Centres, tree: Tree) -> Centres:
    """Return as many clusters as there are."""
    gappy, centres = centres, centres.without_gaps()
    if count := _few_values(centres, tree):
        return _real(centres, cut(centres, tree, count))
    most = _most(centres)
    if most < 2:
        return _real(centres, cut(centres, tree, min(2, max(int(centres.weights.sum() / 2), 1))))
    previous = len(set(centres.owners[centres.owners >= 0].tolist()))
    knee = _knee(centres, tree, previous)
    if (sharp := tree.is_sharp(knee)) and centres.size >= _CENTRES_A_PIECE * knee:
        return _real(centres, cut(centres, tree, knee))
    labels = None if sharp else groups_by_column(gappy)
    if labels is not None and (groups := _if_convex(centres, labels, plain=True)):
        return groups
    if knee > 3 * LANES // 4 or sharp:
        sure = knee if tree.step_at(knee) > _SURE_STEP else 0
        return _between_gaps(centres, tree, sure) or _real(centres, _near(centres, tree, knee))
    affordable = max(int(centres.weights.sum() / _ROWS_A_CLUSTER), knee, 3)
    trials = try_each_k(centres, tree, min(most, affordable, LANES))
    if knee == trials.silhouettes.argmax() + 2 > 3 and tree.is_sharp(knee, _SHARP_STEP):
        return _real(centres, lloyd(centres, trials.means(knee)))  # two measures agree
    scores, apart = _scores(trials), _have_valleys(centres, trials)
    scores[previous - 2 : previous - 1] *= _LOYALTY_UNCLEAR if previous > 1 else 1
    if not apart[best := int(scores.argmax())]:
        if groups := _between_gaps(centres, tree, 0, plain=True):
            return groups
        if is_plain(centres, best + 2, trials.separations[best]):
            if not apart.any():
                return centres.pooled(np.zeros(centres.size, np.int64))
            scores[~apart] = -np.inf
    return _real(centres, lloyd(centres, trials.means(int(scores.argmax()) + 2)))


def judge(centres: Centres, tree: Tree, clusters: Centres) -> dict[str, Any]:
    """Return whether these clusters are `weak`, and `other_k`: other good numbers, best first."""
    k, most = clusters.size, _most(centres)
    if k < 2:
        return {"weak": False, "other_k": []}
    labels = lloyd(centres, clusters.points, rounds=1).labels
    apart = separations(centres, labels)[np.triu_indices(labels.max() + 1, 1)]
    weak = bool(apart.min(initial=np.inf) < _least_valley(centres, k))
    if most < 2:
        return {"weak": weak, "other_k": []}
    if k > LANES:
        ks, scores, good = _indices(centres, tree, 0)
        good &= scores >= _GOOD * scores.max()
    else:
        trials = try_each_k(centres, tree, min(most, LANES))
        scores, good = _scores(trials), _have_valleys(centres, trials) | weak
        good &= trials.silhouettes >= _GOOD * trials.silhouettes.max()
        ks = np.arange(2, len(scores) + 2)
    good &= ks != k
    return {"weak": weak, "other_k": ks[good][np.argsort(-scores[good])][:_RANKED].tolist()}


def _near(centres: Centres, tree: Tree, knee: int) -> Fit:
    """Return the best clusters whose number is about that of the knee.

    The tree's greedy merges leave a few clusters cut in two. Merging the pieces that k-means makes
    from a finer cut shows the knee more exactly.
    """
    if tree.is_sharp(knee):
        return cut(centres, tree, knee)
    pieces = centres.pooled(cut(centres, tree, 3 * knee // 2).labels)
    pieces = pieces.take(pieces.weights > 0)
    coarse = Tree.of(pieces)
    steps, ks = coarse.steps(), np.arange(3 * knee // 4, min(5 * knee // 4 + 1, pieces.size))
    falls = steps[ks - 2] / (steps[ks - 1] + 1e-30)
    k = int(ks[falls.argmax()]) if falls.max(initial=0) > _FALL else knee
    return lloyd(centres, pieces.pooled(coarse.labels(coarse.cuts(k))).points)


def _most(centres: Centres) -> int:
    return int(min(centres.size - 2, _MOST_FOUND, centres.weights.sum() / 2))


def _real(centres: Centres, fit: Fit) -> Centres:
    clusters = centres.pooled(fit.labels)
    return clusters.take(are_real(clusters))


def _few_values(centres: Centres, tree: Tree) -> int:
    """Return how many values there are, if the rows are a few values, each repeated; else 0."""
    inside, whole = centres.weights @ centres.spreads, tree.seams.sum()
    repeated = centres.size <= min(_MOST_DISTINCT, centres.weights.sum() / 3)
    if whole == 0 or (repeated and inside <= whole * 1e-9):
        return int(np.count_nonzero(tree.seams > whole * 1e-9)) + 1
    return 0


def _scores(trials: Trials) -> NDArray[np.float64]:
    """Rate each k by its silhouette, and more if one more cluster would cut through a bell.

    Halving any long cloud gives a high silhouette, so few clusters are marked down.
    """
    ks = np.arange(2, len(trials.silhouettes) + 2)
    whole = np.clip((trials.separations - _CUT_BELL) / (_EVEN - _CUT_BELL), 0, 1)
    last = np.maximum(-np.diff(whole, append=whole[-1]), 0)
    scores: NDArray[np.float64] = trials.silhouettes * np.sqrt(1 - 1 / ks)
    return scores * np.exp(_LAST_BEFORE_A_CUT * last)


def _have_valleys(centres: Centres, trials: Trials) -> NDArray[np.bool_]:
    """Tell for each k whether the rows thin out between every two clusters."""
    apart = trials.separations
    least = _least_valley(centres, np.arange(2, len(apart) + 2))
    # Bells that overlap are no farther apart than even pieces, but one more cut halves a bell.
    bells = (apart > least - 0.3) & (np.append(apart[1:], np.inf) < _CUT_BELL)
    valleys: NDArray[np.bool_] = (apart > least) | bells
    return valleys


def _least_valley(centres: Centres, k: Any) -> Any:
    """Return the separation that k-means does not reach by chance."""
    return _EVEN + 0.04 + _CHANCE * by_chance(centres, k)


def _between_gaps(centres: Centres, tree: Tree, k: int, plain: bool = False) -> Centres | None:
    """Join k pieces, or many small ones, into groups with clear gaps between, if there are such.

    A column of noise stretches clusters, and k-means then cuts them up or runs them together.
    With `plain`, no group may have a shape of its own.
    """
    if (count := k or min(_PIECES, centres.size // _CENTRES_A_PIECE)) <= 2:
        return None
    labels = cut(centres, tree, count).labels
    real = are_real(centres.pooled(labels))
    members, pieces = centres.take(real[labels]), (np.cumsum(real) - 1)[labels[real[labels]]]
    if (groups := join_touching(members, pieces, loosely=not k)) is None:
        return None
    return _if_convex(members, groups[pieces], plain)


def _if_convex(members: Centres, labels: Labels, plain: bool) -> Centres | None:
    clusters = members.pooled(labels)
    # Rows go to the nearest mean, so that rule has to give the same groups.
    astray = lloyd(members, clusters.points, rounds=1).labels != labels
    if members.weights[astray].sum() >= NOISY * members.weights.sum():
        return None
    if plain and not all(is_plain(members.take(labels == at)) for at in range(clusters.size)):
        return None
    return clusters.take(are_real(clusters))


def _knee(centres: Centres, tree: Tree, previous: int) -> int:
    """Return the k with the best index at a knee of the error curve, or 0."""
    ks, index, clear = _indices(centres, tree, previous)
    padded = np.concatenate([[0.0], index, [0.0]])
    peaks = clear & (index >= padded[:-2]) & (index >= padded[2:])
    return int(ks[peaks][index[peaks].argmax()]) if peaks.any() else 0


def _indices(
    centres: Centres, tree: Tree, previous: int
) -> tuple[Labels, _Curve, NDArray[np.bool_]]:
    """Return each k from 2, its Calinski-Harabasz index, and whether it is at a knee.

    Rows with no groups also have a best index, often at a large k, but on log-log axes their
    curve is straight.
    """
    total, inside = centres.weights.sum(), centres.weights @ centres.spreads
    steps = tree.steps()
    between = steps[::-1].cumsum()[::-1]
    tiny = (between[0] + inside) * 1e-9
    errors, ks = between + inside + tiny, np.arange(2, _most(centres) + 1)
    # The centres' own spread also bends the curve, so a knee must show without it too.
    knees = np.minimum(_knees(errors, ks), _knees(between + tiny, ks))
    clear = np.where(
        3 * ks <= centres.size,
        knees > _CLEAR_KNEE + _KNEE_NOISE * np.sqrt(ks / total),
        steps[ks - 2] > _SHARP_STEP * np.maximum(steps[ks - 1], errors[ks - 1] / ks),
    )
    index = (errors[0] / errors[ks - 1] - 1) * (total - ks) / (ks ** _natural_fall(errors) - 1)
    index[ks == previous] *= _LOYALTY
    return ks, index, clear


def _natural_fall(errors: _Curve) -> float:
    """Return the power of k by which the error falls with no groups at all.

    The index assumes 1. Along a line or a curve it is 2, and the index would grow without end.
    """
    powers = range(1, max(len(errors).bit_length() - 3, 2))
    falls = [errors[2**n - 1] / errors[min(2 ** (n + 1), len(errors)) - 1] for n in powers[-3:]]
    return min(max(math.log2(min(falls)), 1.0), 2.0) if len(powers) > 2 else 1.0


def _knees(errors: _Curve, ks: NDArray[np.int64]) -> NDArray[np.float64]:
    """Return how much more the error fell from k / 2 to k than it does from k to 2k, in logs."""
    curve = np.log(np.arange(1.0, len(errors) + 1)), np.log(errors)
    half, whole, double = np.interp(np.log(ks * _HALF_TO_DOUBLE), *curve)
    knees: NDArray[np.float64] = (half - whole) - (whole - double)
    return knees
