"""A fixed, ordinary text: a lens's usual levels and a steering vector's cost are measured on it."""

from pts.runners.backend import Model, TokenIds

_TEXT = """\
A baker made 48 rolls and sold 19 of them before noon. How many are left? To find out, we subtract \
the number sold from the total: 48 - 19 = 29. So there are 29 rolls left.

Okay, let me think about this. The train leaves at 7:35, and it's a 2 hour trip, so it arrives at \
9:35. Wait, I should check whether it stops on the way. It doesn't, so that is right.

Here is how you can do it:
1. First, put the books in order by their authors' names.
2. Next, divide them into 6 groups of equal size, and multiply by the price of each.
3. Finally, add up what you've got, which gives $150.

Most rivers begin in hills or mountains and flow towards the sea. They carry sand with them, and \
this is why their mouths are often wide and shallow. People have long lived beside them.

I'm not sure that I understand what you're asking. Could you tell me more? If x + 3 = 10, then x \
must be 7, because we can take the same amount from both sides. Therefore, the answer is (B).
"""


def reference_ids(model: Model) -> TokenIds:
    return tuple(model.tokenizer(_TEXT, verbose=False)["input_ids"][: model.context_window])
