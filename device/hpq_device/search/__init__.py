"""Finds the stored moments nearest to a query. `searcher.Searcher` is the way in."""
