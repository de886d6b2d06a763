from fusedsl.cli.main import run

run()
