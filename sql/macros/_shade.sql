-- Where a finding stands on its colour scale. A contradicted one is faint, on its confirmed side.
create or replace macro _shade(is_contradicted, is_positive, prob_delta) as
if(is_contradicted, if(is_positive, 0.15, -0.15), prob_delta);
