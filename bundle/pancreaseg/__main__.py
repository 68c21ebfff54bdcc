from pancreaseg.apps.cli import main

main()
