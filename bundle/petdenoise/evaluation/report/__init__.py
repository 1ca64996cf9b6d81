"""An evaluation's results as words, tables, plots and CSV files."""
