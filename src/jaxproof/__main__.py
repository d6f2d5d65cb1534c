from jaxproof.cli.main import main

main()
