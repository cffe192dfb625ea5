"""Lessons on least squares: lines chosen by hand, under- and overfitting, and the textbook routes side by side."""
