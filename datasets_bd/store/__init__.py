"""The on-disk store of prepared datasets: records, manifests, build files and leases."""
