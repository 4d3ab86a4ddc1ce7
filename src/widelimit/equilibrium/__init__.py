"""Where training ends: the Gibbs minimiser, stationary networks and the frozen-feature flow."""
