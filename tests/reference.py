"""Naive float64 versions of the split search and of each paper's steps."""

import itertools

import numpy as np


def impurity(criterion, y, weights, classes):
    """The impurity of a set of rows, in units of weight. `classes=None` means squared error."""
    total = weights.sum(0)
    if classes is None:
        return (weights * (y - (weights * y).sum(0) / total) ** 2).sum()
    p = np.stack([(weights * (y == k)).sum(0) for k in range(classes)]) / total
    per_weight = {
        "gini": (p * (1 - p)).sum(0),
        "entropy": -(p * np.log(np.where(p > 0, p, 1))).sum(0),
        "exponential": np.sqrt(p * np.maximum(1 - p, 0)).sum(0),
        "error": 1 - p.max(0),
    }
    return (total * per_weight[criterion]).sum()


def partitions(x, categorical=False):
    """Every way to divide the rows by one feature, in the order of preference among ties."""
    missing, values = np.isnan(x), np.unique(x[~np.isnan(x)])
    if categorical:
        groups = [x == value for value in values] + [missing] * int(missing.any())
        for size in range(1, len(groups)):
            for chosen in itertools.combinations(groups, size):
                yield np.any(chosen, axis=0)
        return
    yield from (x <= value for value in values)
    if missing.any():
        yield from ((x <= value) | missing for value in values)


def gain(left, y, weights, criterion, classes):
    parts = [impurity(criterion, y[side], weights[side], classes) for side in (left, ~left)]
    return impurity(criterion, y, weights, classes) - sum(parts)


def splits(X, y, weights, criterion, classes, min_rows=1, categorical=()):
    """`(gain, feature, left)` for every allowed split of rows whose weights are all above zero."""
    return [
        (gain(left, y, weights, criterion, classes), j, left)
        for j in range(X.shape[1])
        for left in partitions(X[:, j], j in categorical)
        if min(left.sum(), (~left).sum()) >= min_rows
    ]


def stump(X, y, weights, criterion="gini", classes=2):
    """Which rows go left in the best stump."""
    found = splits(X, y, weights, criterion, classes)
    best = max(gain for gain, _, _ in found)
    return next(left for gain, _, left in found if gain >= best - 1e-9)


def leaf_sums(left, values):
    """For each row, the sum of `values` over its leaf."""
    side = left.reshape(-1, *[1] * (values.ndim - 1))
    return np.where(side, values[left].sum(0), values[~left].sum(0))


def discrete(X, y, K, rounds, rate, capped=False):
    """Zhu et al., algorithm 1. With `capped`, Domingo and Watanabe's limit on the weights."""
    one_hot, weights, scores = np.eye(K)[y], np.ones(len(y)), np.zeros((len(y), K))
    for _ in range(rounds):
        weights = weights / weights.sum()
        voted = leaf_sums(stump(X, y, weights, classes=K), weights[:, None] * one_hot).argmax(1)
        error = weights[voted != y].sum()
        alpha = rate * (np.log((1 - error) / error) + np.log(K - 1))
        scores += alpha / 2 * np.where(np.eye(K)[voted] == 1, 1, -1 / (K - 1))
        weights = weights * np.exp(alpha * (voted != y))
        if capped:
            weights = np.minimum(1, np.exp(-2 * (K - 1) / K * (scores * one_hot).sum(1)))
    return scores


def real(X, y, K, rounds, rate, smoothing=1e-4):
    """Zhu et al., algorithm 4, with Schapire and Singer's smoothed leaves."""
    one_hot, weights, scores = np.eye(K)[y], np.ones(len(y)), np.zeros((len(y), K))
    for _ in range(rounds):
        weights = weights / weights.sum()
        masses = leaf_sums(stump(X, y, weights, "exponential", K), weights[:, None] * one_hot) + smoothing
        log_p = np.log(masses / masses.sum(1, keepdims=True))
        scores += rate * (K - 1) * (log_p - log_p.mean(1, keepdims=True))
        weights = weights * np.exp(
            -rate * (K - 1) / K * (np.where(one_hot == 1, 1, -1 / (K - 1)) * log_p).sum(1)
        )
    return scores


def pairs(X, signs, rounds, rate, gentle, smoothing=1e-4):
    """Schapire and Singer's real AdaBoost.MH, or Friedman et al.'s gentle steps, on a table of signs."""
    weights, scores, smoothing = np.ones(signs.shape), np.zeros(signs.shape), smoothing / signs.shape[1]
    for _ in range(rounds):
        weights = weights / weights.sum()
        left = stump(X, signs > 0, weights, "gini" if gentle else "exponential")
        up, down = leaf_sums(left, weights * (signs > 0)), leaf_sums(left, weights * (signs < 0))
        votes = (up - down) / (up + down) if gentle else np.log((up + smoothing) / (down + smoothing)) / 2
        scores += rate * votes
        weights = weights * np.exp(-rate * signs * votes)
    return scores


def logit(X, y, K, rounds, rate):
    """Friedman et al., algorithm 6, with one stump for all classes. Clipping keeps the gradient."""
    scores = np.zeros((len(y), K))
    for _ in range(rounds):
        p = np.exp(scores) / np.exp(scores).sum(1, keepdims=True)
        z = np.clip((np.eye(K)[y] - p) / (p * (1 - p)), -4, 4)
        weights = (np.eye(K)[y] - p) / z
        left = stump(X, z, weights, classes=None)
        fitted = leaf_sums(left, weights * z) / leaf_sums(left, weights)
        scores += rate * (K - 1) / K * (fitted - fitted.mean(1, keepdims=True))
    return scores


def r2(X, y, rounds, rate, loss):
    """Drucker's AdaBoost.R2, by reweighting. Gives the weighted median and the alphas."""
    weights, predictions, alphas = np.ones(len(y)), [], []
    for _ in range(rounds):
        weights = weights / weights.sum()
        left = stump(X, y, weights, classes=None)
        predicted = leaf_sums(left, weights * y) / leaf_sums(left, weights)
        share = np.abs(predicted - y) / np.abs(predicted - y).max()
        losses = {"linear": share, "square": share**2, "exponential": 1 - np.exp(-share)}[loss]
        error = weights @ losses
        if error >= 0.5:
            break
        beta = error / (1 - error)
        predictions.append(predicted)
        alphas.append(rate * np.log(1 / beta))
        weights = weights * beta ** ((1 - losses) * rate)
    predictions, alphas = np.array(predictions).T, np.array(alphas)
    median = [min(p for p in row if alphas[row <= p].sum() >= alphas.sum() / 2) for row in predictions]
    return np.array(median), alphas
