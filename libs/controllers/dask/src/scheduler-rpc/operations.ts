/** Dask has no operation that puts a closing worker back to work, so the worker is asked to run this. */
export const RESUME_SOURCE =
  'lambda dask_worker: dask_worker.handle_worker_status_change("running", "tutti")';
