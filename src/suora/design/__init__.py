"""What is learned from rows, such as shifts, levels and means, and the design matrices that rows then become."""
