"""The syntax of formulas: their tree, the parser, the algebra of terms, and writing them back as text."""
