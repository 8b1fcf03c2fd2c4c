-- The text of each generated token. Cutting each from the whole would take time in the square of its
-- length, as a character's place in UTF-8 is found by counting. So it is cut in three rounds.
create or replace macro _token_texts(whole, offsets) as list_transform(
    _pieces(_pieces(_pieces([{ends: offsets, text: substr(whole, offsets[1] + 1)}], 2048), 32), 1),
    lambda token: token.text
);
