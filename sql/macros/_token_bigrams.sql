-- The distinct pairs of adjacent tokens, each as one number. The first token pairs with the start.
create or replace macro _token_bigrams(ids) as list_distinct(list_transform(
    range(1, len(ids) + 1),
    lambda i: if(i = 1, 0, ids[i - 1] + 1)::bigint * 4294967296 + ids[i]
));
