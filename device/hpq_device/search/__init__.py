"""Finds the stored moments nearest to a query. `service.SearchService` is the way in for every interface."""
