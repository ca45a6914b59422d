"""What the samples promise beyond compiling."""

import numpy as np
import pytest
from harness import ROOT

LOGITS = np.arange(12, dtype=np.float32).reshape(3, 4) / 4
LSE = np.log(np.exp(LOGITS).sum(1))


def run_sample(device, file, kernel, status=0, more=(), **inputs):
    for name, value in inputs.items():
        np.save(device.tkc.folder / name, value)
    files = [*more, *(f"{name}={name}.npy" for name in inputs)]
    return device.run(ROOT / "samples" / file, "-k", kernel, *files, "-o", "out", status=status)


@pytest.mark.parametrize("file", ["reductions.tk", "python/train.tk"])
def test_cross_entropy_ignores_only_the_ignored_label(device, file):
    run_sample(device, file, "cross_entropy", logits=LOGITS, target=[1, -100, 3])
    loss = np.load(device.tkc.folder / "out/loss.npy")
    np.testing.assert_allclose(loss, [LSE[0] - LOGITS[0, 1], 0, LSE[2] - LOGITS[2, 3]], rtol=1e-5)
    process = run_sample(device, file, "cross_entropy", 1, logits=LOGITS, target=[1, -1, 3])
    assert "outside" in process.stderr


def output(device, name):
    return np.load(device.tkc.folder / f"out/{name}.npy")


@pytest.mark.parametrize(
    ("kernel", "more", "shares"),
    [
        ("sample", ["temperature=1"], [0.1, 0.4, 0.2, 0.3]),
        ("sample_top_k", ["temperature=1", "-DK=2"], [0, 4 / 7, 0, 3 / 7]),
        ("sample_top_p", ["mass=0.8"], [0, 4 / 9, 2 / 9, 3 / 9]),
    ],
)
def test_tokens_are_drawn_by_their_probabilities(device, kernel, more, shares):
    logits = np.tile(np.log([0.1, 0.4, 0.2, 0.3]), (2000, 1))
    run_sample(device, "sampling.tk", kernel, more=more, logits=logits, seed=1)
    found = np.bincount(output(device, "token"), minlength=4) / len(logits)
    np.testing.assert_allclose(found, shares, rtol=0.2)


def test_dispatch_groups_tokens_by_their_experts(device):
    x = np.array([[3, 1, 2], [0, 2, 1], [1, 0, 4]])
    run_sample(device, "routing.tk", "dispatch", more=["-DK=2"], x=x, gate=np.eye(3))
    assert output(device, "start").tolist() == [0, 2, 3, 6]
    np.testing.assert_array_equal(output(device, "rows"), x[[0, 2, 1, 0, 1, 2]])
    np.testing.assert_allclose(output(device, "weight")[:, 0], 1 / (1 + np.exp([-1, -1, -3])), 1e-5)


def test_dropout_keeps_the_mean(device):
    run_sample(device, "dropout.tk", "dropout", x=np.ones((2, 50, 40)), rate=0.75, seed=1)
    y = output(device, "y")
    assert y.shape == (2, 50, 40) and set(y.flat) == {0, 4}
    assert abs(y.mean() - 1) < 0.1
