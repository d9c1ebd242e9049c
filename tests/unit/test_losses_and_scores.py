"""The losses and scores of the papers' other methods, on cases small enough to work out by hand."""

import math

import numpy as np
import pytest
import torch
from torch.distributions import Categorical
from torch.nn.functional import cross_entropy, normalize, one_hot

import protosweep
from protosweep.backbones.image_tower import pool_tokens
from protosweep.backbones.prompts import Prompts, read_states
from protosweep.numerics import transport, views
from protosweep.numerics.adaptation import Adaptation, Rates
from protosweep.trainables.compositional import cams, gipcol, spa
from protosweep.trainables.compositional.evaluation import Candidates, both_worlds
from protosweep.trainables.compositional.layers import GroupMeans
from protosweep.trainables.compositional.learner import Batch
from protosweep.trainables.compositional.model import Paths
from protosweep.trainables.compositional.plid import method as plid
from protosweep.trainables.compositional.plid.model import PLIDText
from protosweep.trainables.core.workspace import Workspace
from protosweep.trainables.vision.inputs import encoder_in
from tests import support

close = torch.testing.assert_close


def at_angles(*degrees):
    angles = torch.tensor(degrees).deg2rad()
    return torch.stack([angles.cos(), angles.sin()], 1)


def axis(number, dim):
    return one_hot(torch.tensor([number]), dim).float()


@pytest.fixture
def built(samples, store):
    def build(name, *overrides):
        method = support.build(samples.compositional(name), store, *overrides)
        method.model.eval()
        return method

    return build


def test_spa_is_zero_at_the_start_and_then_the_mean_divergence():
    start = spa.Neighbourhoods(at_angles(0.0, 120.0, 240.0))
    assert start.drift(at_angles(10.0, 130.0, 250.0)) == pytest.approx(0, abs=1e-5)
    # Each word began with half for each neighbour. Two words now have cosines of 0 and -1, and the third 0 and 0.
    near, far = 1 / (1 + math.exp(-10)), 1 / (1 + math.exp(10))
    divergence = 0.5 * math.log(0.5 / near) + 0.5 * math.log(0.5 / far)
    assert start.drift(at_angles(0.0, 90.0, 180.0)) == pytest.approx(2 * divergence / 6, rel=1e-4)


def test_spa_holds_the_words_of_any_prompt_method(samples):
    spec = samples.compositional("csp", lr=0.02, epochs=4, keep="last")
    held, barely = (protosweep.run(spec, f"spa={weight}").metrics["train/spa"] / weight for weight in (1000, 1e-6))
    assert 0 < held < barely / 2


def test_troika_pulls_the_text_by_a_tenth_of_what_its_layers_give(built):
    model = built("troika", "layers=1").model
    (layer,), dim = model.layers, len(model.pull)
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter.zero_()
        layer.attention.out.bias[1] = 11  # so the layer gives text + 11 e1, and the moved text is 1.1 (e0 + e1)
        logits = model.path_logits(axis(1, dim), axis(0, dim), torch.randn(1, 3, dim), 1)
    close(logits, torch.tensor([[model.scale / math.sqrt(2)]]))


def test_cams_scores_a_blend_of_its_two_features_and_trains_each_alone(built):
    method = built("cams", "global_weight=0.75")
    method.model.learned_scale.data.fill_(4)
    across, up = at_angles(0.0), at_angles(90.0)
    image, text = cams.CAMSImage(across, up, pair=across, whole=up), Paths(*[torch.eye(2)] * 3)
    close(method.model.pair_scores(image, text), torch.tensor([[1.0, 3.0]]))
    first = torch.tensor([0])
    right, wrong = math.log(1 + math.exp(-4)), math.log(1 + math.exp(4))
    losses = method.learner.losses(image, text, Batch(None, first, first, first))
    expected = {"base": right, "global": wrong, "primitives": 0.5 * (right + wrong)}
    assert {name: loss.item() for name, loss in losses.items()} == pytest.approx(expected, rel=1e-5)


def test_a_shut_gate_lets_nothing_of_the_image_through():
    layer = cams.GatedLayer(16).eval()
    latents, one, other = torch.randn(1, 2, 16), torch.randn(1, 5, 16), torch.randn(1, 5, 16)
    assert not torch.allclose(layer(latents, one), layer(latents, other))
    with torch.no_grad():
        for gate, bias in ((layer.query_gate, 10), (layer.read_gate, -10)):
            gate.weight.zero_()
            gate.bias.fill_(bias)
    close(layer(latents, one), layer(latents, other))


def test_group_means_in_parts_and_for_an_empty_group():
    means = GroupMeans(3).add(torch.tensor([[1.0], [5.0]]), torch.tensor([0, 2]))
    assert means.add(torch.tensor([[3.0]]), torch.tensor([0])).means().tolist() == [[2.0], [0.0], [5.0]]


@torch.no_grad()
def test_dfsp_takes_a_primitives_logit_as_the_mean_over_its_pairs(built):
    method = built("dfsp", "fusion=1e-9", "primitive_weight=1", "plain_weight=1")
    batch = next(iter(method.batches.epoch(0)))
    image, text = method.model.image(batch.inputs), method.learner.text()
    logits = method.model.scale * normalize(image.plain, dim=-1) @ normalize(text.plain, dim=-1).T
    primitives = sum(
        cross_entropy(torch.stack([logits[:, words == word].mean(1) for word in words.unique()], 1), truth)
        for words, truth in ((text.attr, batch.attr), (text.obj, batch.obj))
    )
    plain = cross_entropy(logits, batch.seen_pair)
    close(method.learner.losses(image, text, batch), {"base": plain, "plain": plain, "primitives": primitives})


def test_gipcol_is_two_convolutions_over_the_whole_graph():
    torch.manual_seed(0)
    network, words = gipcol.GraphNetwork(4, 6, 0.5).eval(), torch.randn(4, 4)
    links = torch.tensor([[1.0, gipcol.NO_NODE], [0.3, 1.0]])
    nodes = (links != gipcol.NO_NODE).nonzero()
    hears, rows = torch.eye(7), list(words)
    for pair, (attr, obj) in enumerate(nodes.tolist(), 4):
        weight, obj = links[attr, obj], obj + 2
        hears[attr, obj] = hears[obj, attr] = hears[pair, attr] = hears[pair, obj] = weight
        hears[attr, pair] = hears[obj, pair] = 1
        rows.append((words[attr] + words[obj]) / 2)
    hears /= hears.sum(1, keepdim=True)
    close(network(words, links, nodes), network.second(hears @ network.first(hears @ torch.stack(rows)).relu())[:4])


def test_plid_margins_and_smoothed_labels():
    # Class 0 has the samples 1 and -1, and class 1 has 3 and 1 in the other order. The differences are 0 and 4.
    samples = torch.tensor([[[1.0], [-1.0]], [[1.0], [3.0]]])
    squares_about_their_mean = 2**2 + 2**2
    expected = 10**2 / 2 * 0.5**2 * squares_about_their_mean / 3
    close(plid.margins(torch.tensor([[0.5]]), samples, torch.tensor([0]), 10), torch.tensor([[0, expected]]))
    labels = plid.smoothed_labels(torch.tensor([0, 3]), torch.tensor([0, 0, 0, 1]), 0.2)
    close(labels, torch.tensor([[0.8, 0.1, 0.1, 0], [0, 0, 0, 1]]))


def test_plid_gives_a_tenth_of_a_score_to_the_primitives(built):
    model = built("plid").model
    text = PLIDText(torch.eye(2), None, attr=torch.tensor([0, 0]), obj=torch.tensor([0, 1]))
    image = Paths(attr=at_angles(45.0), obj=at_angles(90.0), pair=at_angles(0.0))
    # The attribute's text is the mean of its two pairs, at 45°.
    close(model.pair_scores(image, text) / model.scale, torch.tensor([[0.9 + 0.1 * (1 + 0), 0 + 0.1 * (1 + 1)]]))


def test_difftpt_drops_a_confident_view_that_points_elsewhere():
    logits = torch.tensor([[2.0, 1.0], [0.0, 50.0], [9.0, 1.0], [4.0, 2.0], [3.0, 2.9]])
    assert views.most_confident(logits, 0.4).tolist() == [1, 2]
    assert views.similar_and_confident(logits, 0.75, 0.5).tolist() == [2, 3]


def test_entropy_with_each_text_in_its_class_place():
    torch.manual_seed(0)
    classes, texts = 5 * torch.randn(3), 5 * torch.randn(3, 4)
    expected = [[views.entropy(classes.index_fill(0, torch.tensor(c), t)) for t in texts[c]] for c in range(3)]
    close(views.entropy_with_each_text(classes, texts), torch.tensor(expected))


@pytest.mark.parametrize("solver", ["fused", "pot"])
def test_cola_matches_each_view_with_the_text_that_is_like_it(solver):
    # With one class nothing is uncertain, so all masses are a half. The third text is padding.
    cosines, present = torch.tensor([[[0.3, 0.1, 0.9], [0.1, 0.3, 0.9]]]), torch.tensor([[True, True, False]])
    matched = 1 / (1 + math.exp(-0.2 / views.TRANSPORT_EPS))
    close(views.transport_scores(cosines, present, 10, solver), torch.tensor([3 * matched + 1 * (1 - matched)]))


def test_cola_ignores_what_no_text_spans(samples, store):
    method = support.build(samples.classification("cola", m=2), store)
    torch.manual_seed(0)
    features, noise = torch.randn(2, 3, method.subspace.shape[1])
    texts = method.texts[0].flatten(0, 1)
    outside = noise - noise @ torch.linalg.pinv(texts) @ texts
    assert outside.norm() > 1
    close(method.combine_views(features + outside), method.combine_views(features), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_the_fused_solver_gives_pots_plans(seed):
    torch.manual_seed(seed)
    cost, rows, slots = torch.rand(4, 3, 5), torch.rand(4, 1, 5), torch.rand(4, 3, 1)
    rows[0, 0, 3:], slots[1, 2] = 0, 0
    problem = cost, rows / rows.sum(2, keepdim=True), slots / slots.sum(1, keepdim=True), 0.2, 200
    close(transport.sinkhorn(*problem), transport.pot_sinkhorn(*problem))


def test_tip_adapter_adds_a_vote_that_fades_with_distance(samples, store):
    method = support.build(samples.classification("tip-adapter", alpha=0), store)
    dim = method.remembered["keys"].shape[1]
    method.remembered = {"keys": torch.eye(dim)[:3], "labels": torch.tensor([0, 0, 1])}
    zero_shot = method.logits(axis(0, dim))
    method.settings = method.settings.model_copy(update={"alpha": 2.0, "beta": 3.0})
    votes = (method.logits(axis(0, dim)) - zero_shot)[0]
    close(votes[:3], torch.tensor([2 * (1 + math.exp(-3)), 2 * math.exp(-3), 0]))


@pytest.mark.parametrize("labels", [[0, 0, 1, 1, 2, 2], [0, 0, 0, 2, 2, 2]])
def test_the_linear_probe_gives_scikit_learns_probabilities(samples, store, labels):
    from sklearn.linear_model import LogisticRegression

    method = support.build(samples.classification("linear-probe", c=3), store)
    torch.manual_seed(0)
    features = torch.randn(6, 4)
    method.inputs.training_set = lambda _seed: (features[:, None], torch.tensor(labels))
    expected = LogisticRegression(C=3).fit(features.double().numpy(), labels).predict_proba(features.double().numpy())
    np.testing.assert_allclose(method.logits(features).softmax(1)[:, np.unique(labels)], expected, atol=1e-5)


@torch.no_grad()
def test_parts_of_a_tower_add_up_to_the_whole(backbones, store):
    for name in backbones.values():
        encoder = encoder_in(Workspace(store), name)
        backbone, paths = encoder.backbone(), [support.picture("one.png")]
        tokens = encoder.patch_token_work(paths).reader()([0])
        close(normalize(pool_tokens(backbone, tokens.float()), dim=-1), encoder.images(paths), atol=2e-3, rtol=0)
        table, prompts = backbone.token_embedding.weight[:5], [(0, 1, 2), (0, 1, 3), (0, 4, 3)]
        packed, padded = (Prompts(backbone, prompts, 4096, shared, True)(table) for shared in (True, False))
        close(packed, padded, atol=1e-4, rtol=1e-4)
        close(read_states(backbone, packed), Prompts(backbone, prompts, 4096)(table), atol=1e-4, rtol=1e-4)


def test_defaults_follow_the_benchmark_and_give_way_to_the_spec():
    from protosweep.trainables.compositional.troika import TroikaSettings

    assert TroikaSettings(data="/not-fetched/ut-zappos").batch_size == 128
    assert TroikaSettings(data="mine").batch_size == 64
    chosen = TroikaSettings(data="mine", defaults_of="cgqa", lr=0.5)
    assert (chosen.batch_size, chosen.lr) == (16, 0.5)


def test_plan_says_when_the_open_world_will_take_long():
    def notes(*overrides):
        spec = {"name": "long", "method": "troika", "params": {"data": "cgqa"}, "compare": {"arms": {"troika": {}}}}
        return " ".join(protosweep.plan(spec, *overrides).notes)

    assert "278,362 pairs of the open world" in notes()
    assert "open world" not in notes("open_world=false") + notes("data=ut-zappos")


def test_a_table_without_the_open_world(samples, in_process):
    spec = samples.compositional("csp", open_world=False)
    result = protosweep.sweep(spec | {"compare": {"arms": {"csp": {}, "clip": {"method": "clip"}}, "seeds": 2}})
    report = result.report.with_suffix(".md").read_text()
    assert result.finished and "closed" in report and "open/auc" not in report


def plain_adaptation(text, images, scale, rates):
    """The paper's steps, with a list for each queue and a residual for every candidate."""
    shifts = torch.zeros(2, *text.shape, dtype=text.dtype, requires_grad=True)
    optimiser = torch.optim.AdamW([shifts], rates.test_lr, eps=1e-3, weight_decay=rates.test_decay)
    queues, found = {}, []

    def moved(prototype, shift, image):
        return normalize(prototype + torch.sigmoid(-rates.damping * image @ prototype) * shift, dim=0)

    for image in images:
        texts = torch.stack([moved(one, shift, image) for one, shift in zip(text, shifts[0], strict=True)])
        logits = scale * texts @ image
        queue = queues.setdefault(int(logits.argmax()), [])
        queue.append((Categorical(logits=logits.detach()).entropy(), image))
        queue[:] = sorted(queue, key=lambda entry: entry[0])[:3]
        means = {pair: sum(feature for _, feature in own) / len(own) for pair, own in queues.items()}
        visual = {pair: moved(mean, shifts[1, pair], image) for pair, mean in means.items()}
        scores = list(logits)
        for pair, one in visual.items():
            scores[pair] = scores[pair] + rates.queue_weight * torch.exp(-rates.queue_sharpness * (1 - image @ one))
        found.append(torch.stack(scores))
        agreement = scale * torch.stack(list(visual.values())) @ texts[list(visual)].T
        alignment = -(agreement.log_softmax(0).diag() + agreement.log_softmax(1).diag()).mean() / 2
        optimiser.zero_grad()
        (Categorical(logits=found[-1]).entropy() + rates.align_weight * alignment).backward()
        optimiser.step()
    return torch.stack(found).detach()


@pytest.mark.parametrize(("candidates", "images"), [(4, 30), (30, 8)])
def test_tomcat_adapts_as_its_paper_says(candidates, images):
    generator = torch.Generator().manual_seed(candidates)
    text, features = (normalize(torch.randn(rows, 6, generator=generator).double()) for rows in (candidates, images))
    rates = Rates(queue_weight=1.25, queue_sharpness=2, damping=1.5, align_weight=2.5, test_lr=0.05, test_decay=0.1)
    adaptation = Adaptation(text, 5.0, images, rates)
    scores = torch.stack([adaptation.score_and_learn(image) for image in features])
    close(scores, plain_adaptation(text, features, 5.0, rates))
    first = 5 * text @ features[0]
    close(scores[0], first + 1.25 * one_hot(first.argmax(), candidates))  # it votes for itself, and nothing has moved


def test_tomcat_reports_adapted_scores_and_says_so(samples, store):
    spec = samples.compositional("tomcat", queue_weight=0, test_lr=0)
    method = support.build(spec, store)
    with torch.no_grad():
        plain = both_worlds(method.scorer("test"), Candidates.of(method.dataset, "test")).outputs
    method.evaluate("test")
    for name, expected in plain.items():
        np.testing.assert_allclose(method.outputs[name], expected, atol=1e-4)
    adapting = support.build(spec, store, "test_lr=0.1")
    adapting.evaluate("test")
    assert not np.allclose(adapting.outputs["open/seen_score"], plain["open/seen_score"], atol=1e-2)
    assert any(mark.startswith("adapts at test time") for mark in protosweep.run(spec).marks)
