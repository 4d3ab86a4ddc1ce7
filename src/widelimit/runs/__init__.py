"""Users' runs, read in place. Each framework is imported only once one of its models has been given."""
