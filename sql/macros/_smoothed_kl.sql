-- KL(p ‖ q) in nats between two lists of counts of the same answers, with half a count added to
-- each (Jeffreys's prior). The larger sample is first scaled to the smaller's size: otherwise the
-- prior would flatten one side more, and equal shares would differ. It is null if either is empty.
create or replace macro _smoothed_kl(p, q) as _answer_kl(
    list_transform(p, lambda n: n * least(1, list_sum(q) / list_sum(p)) + 0.5),
    list_transform(q, lambda n: n * least(1, list_sum(p) / list_sum(q)) + 0.5)
) * if(list_sum(p) > 0 and list_sum(q) > 0, 1, null);
