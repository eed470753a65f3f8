"""Boost every Haar feature of a 25 x 25 window to tell faces from other patches, and draw the first few.

The 200 patches are scikit-image's extract of Labeled Faces in the Wild.

    python examples/faces_lfw.py [picture.png]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
from skimage.data import lfw_subset

import jaxboost as jb
from jaxboost import vision

patches = lfw_subset()
is_face = np.arange(len(patches)) < 100
held_out = np.arange(len(patches)) % 4 == 0

bank = vision.haar_bank(patches.shape[1:])
model = jb.fit(bank.on(patches[~held_out]), is_face[~held_out], rounds=20)
correct = np.sum(model.predict(bank.on(patches[held_out])) == is_face[held_out])
print(f"{model.rounds_used} stumps from {len(bank):,} features: {correct} of {held_out.sum()} held out right")

figure, axes = plt.subplots(1, min(5, int(model.rounds_used)), figsize=(11, 2.8), layout="constrained")
for index, ax in enumerate(np.ravel(axes)):
    mask = bank.mask(model.hypotheses.feature[index, 0])
    ax.imshow(patches[is_face].mean(axis=0), cmap="gray")
    ax.imshow(np.ma.masked_equal(mask, 0), cmap="bwr", vmin=-1, vmax=1, alpha=0.45)
    ax.set_title(f"round {index + 1}: error {model.history.error[index]:.1%}")
    ax.set_axis_off()
figure.suptitle("The first features chosen, on the mean face: red pixels minus blue pixels")
picture = sys.argv[1] if len(sys.argv) > 1 else "faces_lfw.png"
figure.savefig(picture, dpi=120)
print(f"wrote {picture}")
