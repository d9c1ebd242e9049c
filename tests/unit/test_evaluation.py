import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import protosweep
from protosweep.numerics.curve import calibration_error, curve_metrics
from protosweep.numerics.streaming import RunningBest, feasibility, feasible_pairs
from protosweep.selftests import plain
from protosweep.spec import load_spec
from protosweep.sweeps.plan import Plan
from protosweep.trainables.compositional import evaluation
from tests import support


@given(st.integers(0, 10**6), st.integers(1, 30), st.booleans())
def test_streaming_matches_a_brute_force_sweep(seed, block, exact):
    draw = np.random.default_rng(seed)
    groups = np.concatenate([[0, 1], draw.choice([0, 1, -1], 22)])
    truth = np.concatenate([[0, 1], draw.choice(np.flatnonzero(groups >= 0), 200)])
    scores = draw.normal(-5, 1, (len(truth), 24)).astype(np.float32)
    scores[np.arange(len(truth)), truth] += 1.5
    best = RunningBest(len(truth), 2)
    for pairs in np.array_split(np.arange(24), range(block, 24, block)):
        best.add(torch.from_numpy(scores[:, pairs]), pairs, groups[pairs])
    found = curve_metrics(best.leaders(truth, np.flatnonzero(groups == 0), [1]), exact)
    assert found == pytest.approx(plain.evaluate(scores, truth, groups == 0, groups >= 0, exact))


def test_an_infeasible_pair_loses_to_negative_scores():
    best = RunningBest(1, 2)
    best.add(torch.tensor([[-3.0, -1.0, -2.0]]), np.arange(3), np.array([0, 1, -1]))
    assert best.leaders(np.array([1]), np.array([0]), [1]).predictions().tolist() == [1]


def test_feasibility_by_hand():
    attrs, objs = np.array([[1, 0.2], [0.2, 1]]), np.array([[1, 0.6], [0.6, 1]])
    assert feasibility(attrs, objs, np.eye(2, dtype=bool)) == pytest.approx(np.array([[1, 0.4], [0.4, 1]]))


def test_the_filter_keeps_real_unseen_pairs_and_drops_many_others():
    """Words lie on a circle, and a pair is real if its two lie close. Half of the real pairs are seen."""
    generator, kept = np.random.default_rng(0), []
    for _ in range(20):
        attrs, objs = (generator.uniform(0, 2 * np.pi, count) for count in (30, 40))
        is_real = np.cos(attrs[:, None] - objs) > 0.7
        seen = is_real & (generator.random(is_real.shape) < 0.5)
        allowed = feasible_pairs(np.cos(attrs[:, None] - attrs), np.cos(objs[:, None] - objs), seen)
        assert allowed[seen].all()
        kept.append([allowed[is_real & ~seen].mean(), allowed[~is_real].mean()])
    real, others = np.mean(kept, 0)
    assert real > 0.95 and others < 0.4
    assert feasible_pairs(np.eye(2), np.eye(2), np.eye(2, dtype=bool)).all()


def test_calibration_error_by_hand():
    assert calibration_error(np.array([0.95, 0.95, 0.25, 1.0]), np.array([1, 0, 0, 1])) == pytest.approx(
        (0.9 + 0.25) / 4
    )


@pytest.mark.parametrize("filtered", [False, True])
def test_a_models_evaluation_matches_the_whole_score_matrix(tiny, store, filtered):
    plan = Plan(load_spec(tiny, [f"feasibility={filtered}"]), store)
    trainable = plan.main.method.build(plan.main.settings, 0, plan.workspace)
    trainable.train_epoch(0)
    found, model = trainable.evaluate("val"), trainable.model
    candidates = evaluation.Candidates.of(trainable.dataset, "val")
    with torch.no_grad():
        z = model.image(model.encoder.images(trainable.dataset.paths("val")))
        t, s = model.text(np.arange(20))(), model.encoder.logit_scale
        product = (s * z.attr @ t.attr.T).softmax(1)[:, :, None] * (s * z.obj @ t.obj.T).softmax(1)[:, None]
        scores = s * z.pair @ t.pair.T + product.flatten(1)
    truth, seen = candidates.truth, candidates.groups == 0
    attrs, objs = (part.numpy() for part in model.frozen_primitives())
    allowed = feasible_pairs(attrs @ attrs.T, objs @ objs.T, seen.reshape(4, 5)).ravel() | (not filtered)
    assert found["val/open/auc"] == pytest.approx(plain.evaluate(scores.numpy(), truth, seen, allowed)["auc"])
    assert found["val/closed/auc"] == pytest.approx(
        plain.evaluate(scores.numpy(), truth, seen, candidates.groups < 2)["auc"]
    )
    if not filtered:
        novel = ~seen[truth]
        confidence, predicted = (part.numpy() for part in scores.softmax(1).max(1))
        assert found["val/open/ece"] == pytest.approx(
            calibration_error(confidence[novel], (predicted == truth)[novel]), abs=1e-5
        )
        own = scores[np.arange(len(truth)), truth][novel]
        negatives = scores[novel][torch.arange(20) != torch.from_numpy(truth[novel])[:, None]]
        assert found["val/open/fpr95"] == pytest.approx(float((negatives >= own.min()).float().mean()), abs=0.01)


@pytest.mark.parametrize(
    ("world", "expected"), [("closed", [33.920, 65.627, 27.284, 14.556]), ("open", [33.920, 42.411, 22.767, 9.405])]
)
def test_score_matches_the_public_evaluator(real_data, world, expected):
    scores = support.outside_file("data/ut-zappos-siglip-test-scores.npy")
    found = protosweep.score(real_data("labels-only") / "ut-zappos", scores, world=world)
    assert [found[name] for name in ("seen", "unseen", "hm", "auc")] == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(
    ("array", "message"),
    [(np.zeros((32, 5, 4)), r"\[32, 4, 5\]"), (np.full((32, 4, 5), np.nan), "NaN"), (np.array([{}]), "cannot read")],
)
def test_bad_scores_are_refused(shapes, array, message):
    np.save("scores.npy", array)
    with pytest.raises(protosweep.InputError, match=message):
        protosweep.score(shapes, "scores.npy")
