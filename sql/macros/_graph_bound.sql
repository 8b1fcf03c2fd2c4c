-- An aggregate over one row per graph: an end of the 95% interval for the pooled rate. A graph is
-- one trial however often it is asked, and unequal graphs count for fewer, by Kish's rule.
create or replace macro _graph_bound(hits, trials, side) as
_wilson(sum(hits) / nullif(sum(trials), 0), sum(trials) ** 2 / nullif(sum(trials ** 2), 0), side);
