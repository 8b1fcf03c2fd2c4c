-- Where a finding stands on its colour scale. One that is set aside is faint, on its confirmed side.
create or replace macro _shade(is_set_aside, is_positive, prob_delta) as
if(is_set_aside, if(is_positive, 0.15, -0.15), prob_delta);
