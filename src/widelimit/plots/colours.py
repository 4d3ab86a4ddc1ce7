"""Okabe and Ito's colours, which stay distinct for colour-blind readers."""

BLUE, GREEN, ORANGE, PINK, RED = "#0072B2", "#009E73", "#E69F00", "#CC79A7", "#D55E00"
SKY = "#56B4E9"
