"""The method as its definition reads: a window at a time, a row at a time."""

import statistics

import numpy as np

AGGREGATES = {
    "count": lambda values, scale: len(values) * scale,
    "sum": lambda values, scale: sum(values) * scale if values else None,
    "avg": lambda values, scale: sum(values) / len(values) if values else None,
    "min": lambda values, scale: min(values, default=None),
    "max": lambda values, scale: max(values, default=None),
    "stddev": lambda values, scale: statistics.stdev(values) if len(values) > 1 else None,
}


def holes(start, window, k, anchor):
    steps = range(start, start + window)
    origin = {"start": steps[0], "end": steps[-1], "clock": 0}[anchor]
    return [step for step in steps if (step - origin) % k == 0]


def relative(full, sieved):
    if sieved is None:
        return 1.0
    return 0.0 if full == sieved else min(abs(full - sieved) / abs(full), 1) if full else 1.0


def absolute(full, sieved):
    return abs(full - (sieved or 0))


def grouped(full, sieved):
    gap = sum(abs(value - sieved.get(key, 0)) for key, value in full.items())
    size = sum(map(abs, full.values()))
    return 0.0 if gap == 0 else min(gap / size, 1) if size else 1.0


def top_list(length, sign):
    def distance(full, sieved):
        def top(answers):
            return sorted(answers, key=lambda key: (-sign * answers[key], key))[:length]

        wanted = top(full)
        hits = sum(sign * full[key] >= sign * full[wanted[-1]] for key in top(sieved))
        return 1 - hits / len(wanted)

    return distance


def errors(steps, window, answer, anchor="end", scaled=True, distance=relative):
    """Return [window, k]. `answer` takes the steps kept and the scale of counts and sums."""
    rows = []
    for start in range(min(steps), max(steps) - window + 2):
        full = answer(holes(start, window, 1, anchor), 1)
        if full is not None and full != {}:
            kept = [holes(start, window, k, anchor) for k in range(1, window + 1)]
            sieved = [answer(each, window / len(each) if scaled else 1) for each in kept]
            rows.append([distance(full, each) for each in sieved])
    return np.array(rows).reshape(-1, window)


def aggregate(name, steps, values):
    def answer(kept, scale):
        chosen = [
            v for step, v in zip(steps, values, strict=True) if step in kept and v is not None
        ]
        return AGGREGATES[name](chosen, scale)

    return answer


def by_group(name, steps, values, groups):
    answers = {}
    for key in set(groups):
        mine = [index for index, group in enumerate(groups) if group == key]
        answers[key] = aggregate(name, [steps[i] for i in mine], [values[i] for i in mine])

    def answer(kept, scale):
        present = {group for step, group in zip(steps, groups, strict=True) if step in kept}
        found = {key: answers[key](kept, scale) for key in present}
        return {key: value for key, value in found.items() if value is not None}

    return answer
