-- Whether a readout is so far above its usual level as to be a headline.
create or replace macro _stands_out(readout_surprise) as readout_surprise >= 5;
