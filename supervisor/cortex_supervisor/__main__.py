from cortex_supervisor.cli import main

main()
