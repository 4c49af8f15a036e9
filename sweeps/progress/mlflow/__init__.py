"""Log a run to an MLflow tracker.

`logger` turns events into snapshots, `uploader` sends them to the `worker` process, and there
`synchronizer` writes what the tracker lacks. Only that process imports MLflow, so a tracker cannot
block the scheduler, and MLflow's output and environment variables stay out of the driver.
"""
