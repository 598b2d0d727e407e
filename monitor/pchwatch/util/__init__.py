"""What any program needs: errors, text, files, settings, the console and subcommands."""
