"""Image classifiers from timm, made narrow where its arguments allow, and shallow."""

from itertools import pairwise
from pathlib import Path

import timm
import torch
from torch import nn

from architectures import inputs, pytorch
from architectures.catalogue import Architecture
from faults.converters import Feeds


def _timm(name: str, side: int = 64, added_to: str | None = None, **options: object) -> Architecture:
    def write(folder: Path, turn: int) -> tuple[Path, Feeds]:
        torch.manual_seed(0)
        model = timm.create_model(name, num_classes=24, **options)
        _drop_repeats(model)
        return pytorch.write(model, {"image": inputs.signals((3, side, side), (1, 2))}, ["logits"], folder, turn)

    return Architecture(f"timm_{name}", write, added_to)


def _drop_repeats(module: nn.Module) -> None:
    """Keep at most two blocks of each run that has the same type and the same shapes."""
    if isinstance(module, nn.Sequential | nn.ModuleList):
        kinds = [(type(each), [values.shape for values in each.parameters()]) for each in module]
        repeats = [at for at, (one, other) in enumerate(pairwise(kinds), 1) if at > 1 and one == other and one[1]]
        for at in reversed(repeats):
            del module[at]
    for child in module.children():
        _drop_repeats(child)


_VIT = {"img_size": 64, "embed_dim": 48, "num_heads": 3}
_WIDTHS = (16, 32, 48, 64)

ARCHITECTURES = (
    _timm("beit_base_patch16_224", **_VIT),
    _timm("cait_xxs24_224", **_VIT),
    _timm("coat_lite_tiny", img_size=64, embed_dims=_WIDTHS),
    _timm("convit_tiny", img_size=64, embed_dim=16),
    _timm("convmixer_768_32", 56),
    _timm("crossvit_tiny_240", 240, embed_dim=(24, 48)),
    _timm("cs3darknet_focus_s"),
    _timm("cspnext_tiny"),
    _timm("davit_tiny", embed_dims=_WIDTHS, num_heads=(1, 2, 3, 4), window_size=2),
    _timm("deit_tiny_distilled_patch16_224", **_VIT),
    _timm("densenetblur121d", growth_rate=12, block_config=(2, 3, 3, 2)),
    _timm("dla46x_c"),
    _timm("dpn48b", k_r=32, groups=8, k_sec=(2, 2, 2, 1)),
    _timm("ecaresnet26t", channels=(8, 16, 24, 32)),
    _timm("efficientformerv2_s0", img_size=64),
    _timm("emo_1m"),
    _timm("eva02_tiny_patch14_224", 56, img_size=56, embed_dim=48),
    _timm("fasternet_t0", embed_dim=16),
    _timm("fastvit_t8", embed_dims=(16, 32, 64, 128)),
    _timm("fbnetc_100"),
    _timm("gcvit_xxtiny", 128, img_size=128, embed_dim=16),
    _timm("gmlp_ti16_224", img_size=64),
    _timm("hiera_tiny_224", img_size=(64, 64), embed_dim=16, stages=(1, 1, 2, 1)),
    _timm("iformer_t"),
    _timm("inception_next_atto", dims=_WIDTHS),
    _timm("lcnet_035"),
    _timm("lcnetv2_small"),
    _timm("levit_128s", img_size=64, embed_dim=(32, 48, 64), num_heads=(2, 3, 4)),
    _timm("mnasnet_small"),
    _timm("mobilenetv4_conv_small_035"),
    _timm("pit_ti_224", img_size=64, base_dims=(8, 8, 8)),
    _timm("pvt_v2_b0", embed_dims=(16, 32, 40, 64)),
    _timm("rdnet_tiny", growth_rates=(16,) * 7, num_blocks_list=(1,) * 7),
    _timm("repvit_m0_9", embed_dim=(16, 32, 48, 64), depth=(2, 2, 2, 2)),
    _timm("resmlp_12_224", img_size=64),
    _timm("resnest14d", channels=_WIDTHS),
    _timm("resnetv2_50d_frn", channels=(32, 64, 96, 128), layers=(1, 2, 1, 1)),
    _timm("rexnet_100", width_mult=0.5, depth_mult=0.5),
    _timm("sequencer2d_s", 56, layers=(1, 1, 1, 1), embed_dims=(24, 32, 32, 32), hidden_sizes=(8, 12, 12, 12)),
    _timm("shvit_s1", 128, embed_dim=(32, 64, 96), partial_dim=(8, 16, 24)),
    _timm("skresnet18", channels=(32, 32, 64, 64)),
    _timm("starnet_s050"),
    _timm("swiftformer_xs", embed_dims=_WIDTHS),
    _timm("test_byobnet"),
    _timm("test_coatnet", img_size=64),
    _timm("test_efficientnet_evos"),
    _timm("test_maxvit", img_size=64),
    _timm("test_vit_relpos", img_size=64),
    _timm("tiny_vit_5m_224", embed_dims=_WIDTHS, num_heads=(1, 2, 3, 4), window_sizes=(4, 4, 4, 2)),
    _timm("tinynext_t"),
    _timm("tnt_s_patch16_224", img_size=64, embed_dim=48),
    _timm("twins_svt_small", img_size=64, embed_dims=_WIDTHS, num_heads=(1, 2, 3, 4), wss=(2, 2, 2, 2)),
    _timm("visformer_tiny", img_size=64, embed_dim=48),
    _timm("xcit_nano_12_p16_224", img_size=64, embed_dim=48),
)
