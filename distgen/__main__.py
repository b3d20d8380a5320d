from distgen.cli import main

main()
