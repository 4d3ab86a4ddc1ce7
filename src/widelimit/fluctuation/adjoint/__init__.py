"""The exact fluctuation law: the paper's backward equation (T), solved along particles."""
