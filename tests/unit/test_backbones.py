"""One contract for every backbone."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn.functional import normalize
from transformers import PreTrainedModel

import protosweep
from protosweep import InputError
from protosweep.backbones import encoder as encoders
from protosweep.backbones import loading, source
from protosweep.backbones.adapters import AdaptedTower
from protosweep.backbones.prompts import Prompts, encode_texts
from protosweep.backbones.source import locate
from protosweep.language.local import TransformersEngine
from protosweep.numerics.augment import draw_homographies, warp
from protosweep.selftests import tiny_models
from tests import support

TEXTS = ["a photo of red apple", "a photo of red pear", "a photo of a very old wooden chair", "dog"]
REAL = [pytest.param(name, marks=pytest.mark.slow) for name in (support.SIGLIP, support.SIGLIP2)]


@pytest.fixture(scope="module", params=[*tiny_models.BUILDERS, *REAL])
def place(request, backbones):
    return source.locate(backbones.get(request.param) or f"hf:{support.real_model(request.param)}")


@pytest.fixture
def backbone(place):
    return loading.load(place)


def as_prompts(backbone, texts):
    pieces = [backbone.pieces(text) for text in texts]
    used = sorted({piece for own in pieces for piece in own})
    return [tuple(map(used.index, own)) for own in pieces], backbone.token_embedding.weight[used].clone()


def test_pixels_match_the_librarys_own_preprocessing(backbone, place):
    image = Image.open(support.picture("one.png")).resize((301, 200))
    if place.library == "hf":
        from transformers import AutoImageProcessor

        expected = AutoImageProcessor.from_pretrained(place.path)(image, return_tensors="pt")["pixel_values"][0]
    else:
        import open_clip

        expected = open_clip.create_model_and_transforms(f"local-dir:{place.path}")[2](image)
    ours = (torch.tensor(backbone.framing.pixels(image)) - backbone.mean) / backbone.std
    torch.testing.assert_close(
        ours, expected, atol=0.035, rtol=0
    )  # two grey levels, between PIL's and torch's resizing


def test_text_and_soft_prompts_match_the_librarys_own_pass(backbone):
    expected = normalize(backbone.encode_tokens(backbone.tokenize(TEXTS)), dim=-1)
    torch.testing.assert_close(encode_texts(backbone, TEXTS), expected, atol=1e-5, rtol=0)
    prompts, table = as_prompts(backbone, TEXTS)
    torch.testing.assert_close(normalize(Prompts(backbone, prompts, 4096)(table), dim=-1), expected, atol=1e-5, rtol=0)


def test_text_that_is_too_long_is_cut(backbone):
    texts = ["old " * 200]
    expected = normalize(backbone.encode_tokens(backbone.tokenize(texts)), dim=-1)
    torch.testing.assert_close(encode_texts(backbone, texts), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", tiny_models.BUILDERS)
def test_shared_prefixes_and_chunks_keep_the_loss_and_gradients_and_bound_memory(backbones, name):
    backbone = loading.load(source.locate(backbones[name]))
    torch.manual_seed(0)
    prompts = [(0, 1, 2, 3 + attr, 15 + obj) for attr in range(12) for obj in range(15)]
    table, target = (0.02 * torch.randn(30, 32)).requires_grad_(), torch.randn(len(prompts), 24)

    def measured(chunk, shared):
        kept = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: (kept.append(x.numel()), x)[1], lambda x: x):
            features = Prompts(backbone, prompts, chunk, shared)(table)
        loss = (normalize(features, dim=-1)[:, :24] * target).mean()
        return loss, torch.autograd.grad(loss, table)[0], sum(kept)

    *expected, whole = measured(10**6, shared=False)
    for chunk, shared in [(10**6, True), (128, True), (256, False)]:
        *found, kept = measured(chunk, shared)
        torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)
        assert kept < whole / 5 or not (backbone.causal or chunk < 10**6)


def test_adapters_start_as_nothing_match_hooks_and_leave_no_trace(backbone):
    torch.manual_seed(0)
    pixels = torch.randint(256, (1, 3, backbone.framing.side, backbone.framing.side), dtype=torch.uint8)
    frozen, tower = backbone.encode_pixels(pixels), AdaptedTower(backbone, 8).eval().requires_grad_(False)
    torch.testing.assert_close(tower(pixels), frozen, atol=1e-5, rtol=0)
    assert all(name.startswith("adapters.") for name in tower.state_dict())
    hooks, inputs = [], []
    for block, pair in zip(backbone.image_blocks(), tower.adapters, strict=True):
        norms = backbone.block_parts(block)[::2]
        for norm, branch, adapter in zip(
            norms, [getattr(block, "attn", None) or block.self_attn, block.mlp], pair, strict=True
        ):
            adapter[3].weight.normal_(std=0.3)

            def add(_module, _args, out, adapter=adapter):
                extra = 0.1 * adapter(inputs.pop())
                return (out[0] + extra, *out[1:]) if isinstance(out, tuple) else out + extra

            hooks += [
                norm.register_forward_pre_hook(lambda _, args: inputs.append(args[0])),
                branch.register_forward_hook(add),
            ]
    hooked = backbone.encode_pixels(pixels)
    for hook in hooks:
        hook.remove()
    assert not torch.allclose(hooked, frozen, atol=1e-3)
    torch.testing.assert_close(tower(pixels), hooked, atol=1e-4, rtol=0)
    assert torch.equal(backbone.encode_pixels(pixels), frozen)


def test_transformers_runs_no_kernels_from_the_hub(samples, monkeypatch):
    asked = []
    monkeypatch.setattr(PreTrainedModel, "set_use_kernels", lambda _model, wanted, *_: asked.append(wanted))
    loading.load.cache_clear()
    loading.load(locate(samples.model("hf_clip")))
    TransformersEngine(Path(samples.model("llm")), holds_gpu=False)
    assert asked == [False, False]


def test_the_activation_is_in_the_fingerprint_and_the_place_is_not(backbones, store, tmp_path):
    shutil.copytree(source.locate(backbones["open_clip"]).path, tmp_path / "moved")
    names = [
        backbones["open_clip"],
        f"open_clip:{tmp_path}/moved",
        tiny_models.open_clip_model(tmp_path / "quick", quick_gelu=True),
    ]
    first, moved, quick = (source.locate(name) for name in names)
    assert first.fingerprint(store) == moved.fingerprint(store) != quick.fingerprint(store)
    assert torch.equal(encode_texts(loading.load(first), TEXTS), encode_texts(loading.load(moved), TEXTS))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("open_clip:ViT-L-14/openai", "use open_clip:ViT-L-14-quickgelu/openai"),
        ("open_clip:ViT-B-32/opnai", "did you mean 'openai'"),
        ("ViT-B-32", "must have the form"),
        ("hf:/no/such/folder", "does not exist"),
    ],
)
def test_bad_backbones_are_named(name, message):
    with pytest.raises(InputError, match=message):
        source.locate(name)


def test_image_encoding_resumes_where_it_stopped(backbones, shapes, store, monkeypatch):
    paths, decoded, decode = sorted(Path(shapes, "images").iterdir()), [], encoders.decode

    def counting(part, backbone):
        if len(decoded) == 1:
            decoded.append(0)
            raise KeyboardInterrupt
        decoded.append(len(part))
        return decode(part, backbone)

    monkeypatch.setattr(encoders, "decode", counting)
    encoder = encoders.Encoder(backbones["open_clip"], store, "cpu")
    with pytest.raises(KeyboardInterrupt):
        encoder.images(paths)
    features = encoder.images(paths[::-1])
    assert decoded == [64, 0, len(paths) - 64]
    expected = normalize(
        encoder.backbone().encode_pixels(torch.from_numpy(decode(paths[::-1], encoder.backbone()))), dim=-1
    )
    torch.testing.assert_close(features, expected, atol=1e-5, rtol=0)


def test_warp_matches_torchvisions_flip_and_rotation():
    from torchvision.transforms.v2 import functional

    pixels, angle = 255 * torch.rand(1, 3, 32, 32), np.radians(5)
    turn = torch.tensor([[np.cos(angle), -np.sin(angle), 0], [np.sin(angle), np.cos(angle), 0], [0, 0, 1]]).float()
    expected = functional.rotate(pixels, 5, functional.InterpolationMode.BILINEAR)
    torch.testing.assert_close(warp(pixels, turn[None])[..., 4:-4, 4:-4], expected[..., 4:-4, 4:-4], atol=0.01, rtol=0)
    torch.testing.assert_close(
        warp(pixels, torch.diag(torch.tensor([-1.0, 1, 1]))[None]), pixels.flip(-1), atol=0.01, rtol=0
    )
    assert 70 < (draw_homographies(200, torch.Generator().manual_seed(0))[:, 0, 0] < 0).sum() < 130


@pytest.mark.slow
def test_openais_clip_gives_the_features_of_open_clips_own_preprocessing_and_forward_pass():
    import open_clip

    try:
        checkpoint = str(locate(support.OPENAI_B16).path)
    except InputError as error:
        pytest.skip(str(error))
    paths = [support.picture(f"{seed}.png", seed, colour) for seed, colour in enumerate([(200, 40, 40), (30, 90, 160)])]
    texts = ["a satellite photo of Sea or Lake.", "a photo of a Highway or Road."]
    model, _, preprocess = open_clip.create_model_and_transforms("ViT-B-16-quickgelu", checkpoint)
    with torch.no_grad():
        pixels = torch.stack([preprocess(Image.open(path)) for path in paths])
        expected = model.eval().encode_image(pixels, normalize=True), model.encode_text(open_clip.tokenize(texts), True)
    found = protosweep.image_features(paths, support.OPENAI_B16), protosweep.text_features(texts, support.OPENAI_B16)
    for ours, theirs in zip(found, expected, strict=True):
        assert ours == pytest.approx(theirs.numpy(), abs=1e-5)
