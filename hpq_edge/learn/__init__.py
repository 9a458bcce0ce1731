"""Everything that trains. `round.run_round` is the one way in; the four sub-folders hold a method to a file."""

import warnings

# geoopt scripts its functions on import, and nothing that a user does would mend that.
warnings.filterwarnings("ignore", message=".*torch.jit.script.* is deprecated")
