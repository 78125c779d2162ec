"""Load and export the text models, and run cached jobs on threads, processes or Dask."""
