"""What follows from a solution: statistics, predictions, sandwich errors, tests, collinearity, influence and checks."""
