"""Where rows are stored: folders, partitions, ACID tables and the catalog."""
