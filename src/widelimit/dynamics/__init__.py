"""How weights move: SGD, Langevin dynamics and the mean-field flow."""
