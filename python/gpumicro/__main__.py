from gpumicro.cli.app import main

main()
