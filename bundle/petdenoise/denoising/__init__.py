"""Array in, array out, and the jobs built on that."""
