-- KL(p ‖ q) in nats between two lists of counts of the same answers, each count raised by 1e-9.
-- It is null if either has no answer.
create or replace macro _answer_kl(p, q) as case when list_sum(p) > 0 and list_sum(q) > 0 then
    greatest(0, list_sum(list_transform(
        range(1, len(p) + 1),
        lambda i: (p[i] + 1e-9) / list_sum(p)
        * ln((p[i] + 1e-9) / list_sum(p) / ((q[i] + 1e-9) / list_sum(q)))
    )))
end;
