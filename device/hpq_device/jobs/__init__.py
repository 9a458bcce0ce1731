"""Background work: when it runs (`policy`), the thread that runs it (`runner`), and the jobs themselves."""
