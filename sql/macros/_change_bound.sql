-- The same for the rate gained minus the rate lost, from the interval of each. They exclude each
-- other, so their errors add up to more than independent ones would.
create or replace macro _change_bound(gained, lost, trials, side) as
(sum(gained) - sum(lost)) / nullif(sum(trials), 0) + side * sqrt(
    (_graph_bound(gained, trials, side) - sum(gained) / nullif(sum(trials), 0)) ** 2
    + (_graph_bound(lost, trials, -side) - sum(lost) / nullif(sum(trials), 0)) ** 2
    + 2 * abs(_graph_bound(gained, trials, side) - sum(gained) / nullif(sum(trials), 0))
    * abs(_graph_bound(lost, trials, -side) - sum(lost) / nullif(sum(trials), 0))
    * sqrt(sum(gained) * sum(lost) / greatest(sum(trials - gained) * sum(trials - lost), 1))
);
