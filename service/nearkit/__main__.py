from nearkit.cli import main

main()
