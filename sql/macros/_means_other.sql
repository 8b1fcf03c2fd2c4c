-- Whether a sentence at this cosine from another says something else, as in Thought Anchors.
create or replace macro _means_other(cosine) as cosine < 0.8;
