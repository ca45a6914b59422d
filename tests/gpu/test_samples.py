"""What the samples promise beyond compiling."""

import numpy as np
import pytest
from harness import ROOT

LOGITS = np.arange(12, dtype=np.float32).reshape(3, 4) / 4
LSE = np.log(np.exp(LOGITS).sum(1))


def run_sample(device, file, kernel, status=0, **inputs):
    for name, value in inputs.items():
        np.save(device.tkc.folder / name, value)
    files = [f"{name}={name}.npy" for name in inputs]
    return device.run(ROOT / "samples" / file, "-k", kernel, *files, "-o", "out", status=status)


@pytest.mark.parametrize("file", ["reductions.tk", "python/train.tk"])
def test_cross_entropy_ignores_only_the_ignored_label(device, file):
    run_sample(device, file, "cross_entropy", logits=LOGITS, target=[1, -100, 3])
    loss = np.load(device.tkc.folder / "out/loss.npy")
    np.testing.assert_allclose(loss, [LSE[0] - LOGITS[0, 1], 0, LSE[2] - LOGITS[2, 3]], rtol=1e-5)
    process = run_sample(device, file, "cross_entropy", 1, logits=LOGITS, target=[1, -1, 3])
    assert "outside" in process.stderr


def test_an_ignored_label_has_no_gradient(device):
    inputs = {"dloss": np.ones(3), "logits": LOGITS, "target": [1, -100, 3], "lse": LSE}
    run_sample(device, "python/train.tk", "cross_entropy_backward", **inputs)
    expected = (np.exp(LOGITS - LSE[:, None]) - np.eye(4)[[1, 0, 3]]) * [[1], [0], [1]]
    np.testing.assert_allclose(np.load(device.tkc.folder / "out/dlogits.npy"), expected, rtol=1e-5)
