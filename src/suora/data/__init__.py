"""Arrays, frames, streams, files and Dask collections, each as a `Source` of batches."""
