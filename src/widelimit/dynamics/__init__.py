"""How weights move: training runs, ensembles of them, and the mean-field flow."""
