"""Read and write a run's Arrow tables, on a disk or in an object store."""
