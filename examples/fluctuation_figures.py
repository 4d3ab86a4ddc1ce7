"""Draw the flow, the backward solution and the variance over time on the paper's problem."""

import numpy as np

import widelimit as wl

problem, x = wl.paper_problem(), np.linspace(-1, 1, 41)
wl.plot_variance(x, wl.solve(problem, x), limit=wl.solve(problem, x, limit=True)).savefig("variance.png")

times = np.linspace(300, 6000, 20)
wl.plot_history(x, times, wl.solve(problem, x, times=times)).savefig("history.png")
wl.plot_particles(wl.flow(problem), [0, 300, 1000, 6000]).savefig("particles.png")

# How the final prediction at x = 0.5 depends on a neuron placed at (w, b) at each time.
solution = wl.backward(problem, [0.5])
wl.plot_backward(solution, [6000, 5900, 3000], bounds=[[-1, 7], [-6, 6]]).savefig("backward.png")
