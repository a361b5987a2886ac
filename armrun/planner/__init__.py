"""From a graph to what runs it: the compile driver, placement, and the cache of plans."""
