"""Error bars: held-out folds that follow the rows' dependence, and the distributions fitted on them."""
