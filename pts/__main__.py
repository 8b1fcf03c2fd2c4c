from pts.cli import main

main()
