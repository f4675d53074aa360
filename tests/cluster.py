"""A Dask cluster for tests."""

from distributed import LocalCluster


def create_local_cluster(processes):
    """Create a cluster of two single-threaded workers that listens only on the loopback interface."""
    return LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        processes=processes,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    )
