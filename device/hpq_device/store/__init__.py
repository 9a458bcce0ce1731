"""The state folder. Only this package knows SQL: a module for each table, with one budget and one way to delete."""
