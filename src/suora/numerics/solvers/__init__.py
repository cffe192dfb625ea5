"""The solvers beside the plain one: constrained, minimum-norm, iterative and textbook."""
