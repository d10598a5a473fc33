"""The build puts the generated module of each family here."""
