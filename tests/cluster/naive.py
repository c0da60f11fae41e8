"""Slow, obvious twins of the clusterer's kernels."""

from itertools import combinations

import numpy as np


def lwc(rows, threshold, vector):
    """Steps 2 to 7 of the paper. Returns the centres and their weights."""
    centres, members = [], []
    for row in rows:
        first = len(centres) - len(centres) % vector
        gaps = [np.nansum(np.square(row - centre)) ** 0.5 for centre in centres[first:]]
        slot = first + int(np.argmin(gaps)) if gaps else None
        guessed = (np.isnan(members[slot]).all(axis=0) & ~np.isnan(row)).sum() if gaps else 0
        if not gaps or min(gaps) ** 2 + guessed > threshold**2 * np.mean(~np.isnan(row)):
            # A cell that no row has had is taken from the nearest centre.
            centres.append(centres[slot] if gaps else np.zeros(len(row)))
            members.append([])
            slot = -1
        members[slot].append(row)
        means = np.ma.masked_invalid(members[slot]).mean(axis=0)
        centres[slot] = np.where(means.mask, centres[slot], means.data)
    return np.array(centres), np.array(list(map(len, members)))


def squared_error(points, weights):
    mean = np.average(points, axis=0, weights=weights)
    return float(weights @ np.square(points - mean).sum(axis=1))


def ward(points, weights, k):
    """Merge the cheapest pair until k groups are left. Returns them and the costs paid."""

    def error(group):
        return squared_error(points[group], weights[group])

    def cost(pair):
        return error(pair[0] + pair[1]) - error(pair[0]) - error(pair[1])

    groups, costs = [[index] for index in range(len(points))], []
    while len(groups) > k:
        pair = min(combinations(groups, 2), key=cost)
        costs.append(cost(pair))
        groups = [group for group in groups if group not in pair] + [pair[0] + pair[1]]
    return {frozenset(group) for group in groups}, costs


def nearest(rows, means):
    return np.nansum(np.square(rows[:, np.newaxis] - means), axis=2).argmin(axis=1)
