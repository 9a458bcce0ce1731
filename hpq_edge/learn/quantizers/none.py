"""No quantizer in the loss. Codes still have to exist, so k-means fits flat codebooks afterwards."""

import torch
import torch.nn.functional as F
from torch import Tensor

from hpq_edge.learn.quantizers.euclidean import EuclideanQuantizer

ITERATIONS = 25  # of k-means


class KMeansQuantizer(EuclideanQuantizer):
    """Takes no part in training, and fits its codewords to the final vectors."""

    has_loss = False

    @torch.no_grad()
    def settle(self, vectors: Tensor) -> None:
        codewords = self.words.shape[1]
        books = vectors.transpose(0, 1)
        # It starts from random samples, which repeat if there are fewer than codewords.
        starts = torch.randperm(max(len(vectors), codewords))[:codewords] % len(vectors)
        self.words.copy_(books[:, starts])
        for _ in range(ITERATIONS):
            members = F.one_hot(torch.cdist(books, self.words).argmin(-1), codewords).to(books).transpose(1, 2)
            counts = members.sum(-1, keepdim=True)
            self.words.copy_(torch.where(counts > 0, members @ books / counts.clamp_min(1), self.words))


METHOD = KMeansQuantizer
