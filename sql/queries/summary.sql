-- One row for all the events in `selected`: the figures of EventStorage.summary().
select
    count(*) as total_events,
    count(*) filter (event_type = 'latent_metatoken') as latent_events,
    count(*) filter (event_type = 'pivotal_token') as token_events,
    count(*) filter (event_type = 'thought_anchor') as sentence_events,
    histogram(event_type) as event_type_distribution,
    histogram(coalesce(category, 'unknown')) as category_distribution,
    count(*) filter (is_positive) as positive_events,
    count(*) filter (not is_positive) as negative_events,
    -- In a pass of its own, which takes a fifth of the memory.
    (select count(distinct query) from selected) as num_queries,
    sum(len(linked_event_ids)) as num_links,
    avg(effect_size) as average_abs_prob_delta,
    max(effect_size) as max_abs_prob_delta,
    {
        'count': count(readout_score),
        'average': avg(readout_score),
        'max': max(readout_score)
    } as probability,
    {
        'count': count(readout_cosine),
        'average': avg(readout_cosine),
        'max': max(readout_cosine)
    } as cosine
from selected
