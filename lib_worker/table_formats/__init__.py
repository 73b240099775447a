"""The kinds of file that `lib_worker.tables` reads. Each raises ValueError with the cause and the fix."""
