"""Result files, set beside the papers and put into words."""
