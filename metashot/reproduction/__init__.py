"""From the name of a paper's table or figure to its runs, its results and its files."""
