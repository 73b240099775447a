from fob_worker.cli import main

main()
