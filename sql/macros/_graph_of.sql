-- What the examples on one rule table share: the seed in LoopFormer's ids, or else the prompt's
-- rules, or else the id without its -steps-N.
create or replace macro _graph_of(example_id, prompt) as coalesce(
    nullif(regexp_extract(example_id, '-\d{6,}-([0-9a-f]{16})(-steps-\d+)?$', 1), ''),
    if(regexp_matches(prompt, '^Rules: \( [A-Z], '), md5(split_part(prompt, chr(10), 1)), null),
    regexp_replace(example_id, '-steps-\d+$', '')
);
