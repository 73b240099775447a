"""The steps that come with fob. Each is imported when a station names it."""

MODULES = {
    "lib-worker:move_files": "lib_worker.builtin.move_files",
    "lib-worker:intake_files": "lib_worker.builtin.intake_files",
    "lib-worker:intake_mail": "lib_worker.builtin.intake_mail",
    "lib-worker:split_rows": "lib_worker.builtin.split_rows",
    "lib-worker:approval": "lib_worker.builtin.approval",
    "lib-worker:archive": "lib_worker.builtin.archive",
    "lib-worker:flow": "lib_worker.flow.step",
}
