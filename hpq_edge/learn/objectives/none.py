"""No objective: the quantizer's contrastive loss trains alone."""

from torch import nn

from hpq_edge.learn.objectives.simclr import SimCLR


class NoObjective(SimCLR):
    """Adds no layers and no loss. It keeps SimCLR's only for CaSSLe, as the nearest thing to the quantizer's."""

    has_loss = False

    def __init__(self, inputs: int, hidden: int) -> None:
        nn.Module.__init__(self)
        self.projector = self.predictor = nn.Identity()


METHOD = NoObjective
