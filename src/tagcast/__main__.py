from tagcast.cli import main

main()
