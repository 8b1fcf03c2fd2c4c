-- Cuts each of these parts of a text into parts of `size` tokens. `ends` are the offsets around them.
create or replace macro _pieces(parts, size) as flatten(list_transform(
    parts,
    lambda part: list_transform(
        list_transform(range(1, len(part.ends), size), lambda first: part.ends[first : first + size]),
        lambda own: {ends: own, text: substr(part.text, own[1] - part.ends[1] + 1, own[-1] - own[1])}
    )
));
