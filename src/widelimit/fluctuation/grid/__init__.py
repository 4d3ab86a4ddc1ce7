"""The paper's own numerical method (its section 7.2), for neurons with two parameters."""
